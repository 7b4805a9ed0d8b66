package dense

import (
	"math"
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/mat"
)

func gaussian(rows, cols int, random *rand.Rand) Matrix {
	m := New(rows, cols)
	for i := range m.Data {
		m.Data[i] = float32(random.NormFloat64())
	}
	return m
}

func wantClose(t *testing.T, what string, got, want Matrix) {
	t.Helper()
	if miss := Norm(got.Clone().Add(-1, want).Data) / Norm(want.Data); got.Rows != want.Rows || !(miss < 1e-4) {
		t.Errorf("%s: %d x %d is off by %.2g", what, got.Rows, got.Cols, miss)
	}
}

func TestProductsMatchGonum(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, shape := range [][3]int{{1, 1, 1}, {7, 33, 5}, {300, 1100, 70}} {
		a, b := gaussian(shape[0], shape[1], random), gaussian(shape[1], shape[2], random)
		var want mat.Dense
		want.Mul(a.wide(), b.wide())
		wantClose(t, "Mul", Mul(a, b), narrow(&want))
		wantClose(t, "TMul", TMul(a.T(), b), narrow(&want))
	}
}

func TestFactorisationsUndoKnownFactors(t *testing.T) {
	const d = 48
	random := rand.New(rand.NewPCG(2, 0))
	turn, axes, sizes := Haar(d, random), Haar(d, random), make([]float64, d)
	for i := range sizes {
		sizes[i] = math.Pow(0.9, float64(i))
	}
	stretch := Spectral(sizes, axes, func(v float64) float64 { return v })
	wantClose(t, "Polar", Polar(Mul(stretch, turn)), turn)
	solved, err := Procrustes(stretch, Mul(stretch, turn))
	if err != nil {
		t.Fatal(err)
	}
	wantClose(t, "Procrustes", solved, turn)
	root, err := InverseRoot(stretch, 0)
	if err != nil {
		t.Fatal(err)
	}
	wantClose(t, "InverseRoot", Mul(Mul(root, stretch), root), Identity(d))
}
