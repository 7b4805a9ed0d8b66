package dense

import (
	"errors"
	"math"

	"gonum.org/v1/gonum/mat"
)

var errDiverged = errors.New("a matrix could not be factorised; the model may give numbers that are not finite")

func (m Matrix) wide() *mat.Dense { return mat.NewDense(m.Rows, m.Cols, convert[float64](m.Data)) }

func narrow(m *mat.Dense) Matrix { return Of(m.RawMatrix().Cols, convert[float32](m.RawMatrix().Data)) }

// Procrustes returns the orthogonal B that brings x B closest to y. It works in f64 throughout,
// so it suits activations, whose directions differ in size by many orders.
func Procrustes(x, y Matrix) (Matrix, error) {
	var cross, u, v, product mat.Dense
	cross.Mul(x.wide().T(), y.wide())
	var svd mat.SVD
	if !svd.Factorize(&cross, mat.SVDThin) {
		return Matrix{}, errDiverged
	}
	svd.UTo(&u)
	svd.VTo(&v)
	product.Mul(&u, v.T())
	return narrow(&product), nil
}

// Polar returns the orthogonal matrix nearest to m, by Newton-Schulz steps on the fast kernels.
// Directions in which m is under a millionth of its size stay short.
func Polar(m Matrix) Matrix {
	const (
		maxSteps = 40
		// While some singular values are small, this cubic multiplies them by 2.5 and keeps the rest within (0.2, 1].
		boldA, boldB = 2.5, -2.3148
	)
	x := m.Clone().Scale(1 / Norm(m.Data))
	for step, bold := 0, true; step < maxSteps; step++ {
		gram := MulT(x, x)
		miss := Norm(gram.Clone().Add(-1, Identity(x.Rows)).Data)
		if miss < 1e-3 {
			return Mul(gram, x).Scale(-0.5).Add(1.5, x)
		}
		if bold = bold && step < 8 && miss > 1; bold {
			x = Mul(gram, x).Scale(boldB).Add(boldA, x)
		} else {
			x = Mul(gram, x).Scale(-0.5).Add(1.5, x)
		}
	}
	return x
}

// InverseRoot returns (m + ridge I)^(-1/2) for a symmetric m with no negative eigenvalue.
func InverseRoot(m Matrix, ridge float64) (Matrix, error) {
	values, vectors, err := Eigen(m)
	if err != nil {
		return Matrix{}, err
	}
	return Spectral(values, vectors, func(v float64) float64 { return 1 / math.Sqrt(max(v, 0)+ridge) }), nil
}

// Eigen returns a symmetric matrix's eigenvalues, from least to greatest, and an eigenvector in each row.
func Eigen(m Matrix) ([]float64, Matrix, error) {
	var eigen mat.EigenSym
	if !eigen.Factorize(mat.NewSymDense(m.Rows, convert[float64](m.Data)), true) {
		return nil, Matrix{}, errDiverged
	}
	var vectors mat.Dense
	eigen.VectorsTo(&vectors)
	return eigen.Values(nil), narrow(&vectors).T(), nil
}
