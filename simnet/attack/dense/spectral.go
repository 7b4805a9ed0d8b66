package dense

import "math"

// Spectral applies f to the eigenvalues of a symmetric matrix, given as Eigen returns it.
func Spectral(values []float64, vectors Matrix, f func(float64) float64) Matrix {
	scaled := vectors.Clone()
	for i, v := range values {
		scaled.Slice(i, i+1).Scale(f(v))
	}
	return TMul(vectors, scaled)
}

// Saturate divides m's singular values by a level, and bends those that would pass 1 down to it.
func Saturate(m Matrix, level float64) Matrix {
	const growth = 1.5 // what a Newton-Schulz step does to a small singular value
	// A matrix of zeros has a level of 0.
	if level == 0 {
		return m.Clone()
	}
	gram := MulT(m, m)
	steps := math.Max(1, math.Ceil(math.Log(math.Sqrt(Norm(gram.Data))/level)/math.Log(growth)))
	scale := 1 / (level * math.Pow(growth, steps))
	m, gram = m.Clone().Scale(scale), gram.Scale(scale*scale)
	for step := range int(steps) {
		if step > 0 {
			gram = MulT(m, m)
		}
		m = Mul(gram, m).Scale(1-growth).Add(growth, m)
	}
	return m
}
