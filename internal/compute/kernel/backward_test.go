package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSwiGLUBackwardIsTheSlope(t *testing.T) {
	swiglu := func(gate, up float64) float64 { return gate * up / (1 + math.Exp(-gate)) }
	random := rand.New(rand.NewPCG(5, 6))
	gate := append([]float32{0, -200, 200, -31, 31}, randomValues(random, 38)...)
	up, gradient := randomValues(random, len(gate)), randomValues(random, len(gate))
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		dGate, dUp := slices.Clone(gate), slices.Clone(up)
		tier.SwiGLUBackward(dGate, dUp, gradient)
		for i := range gate {
			const step = 1e-5
			g, u, scale := float64(gate[i]), float64(up[i]), float64(gradient[i])
			wantGate, wantUp := scale*(swiglu(g+step, u)-swiglu(g-step, u))/(2*step), scale*swiglu(g, 1)
			if !(math.Abs(float64(dGate[i])-wantGate)+math.Abs(float64(dUp[i])-wantUp) < 1e-5*(1+math.Abs(wantUp))) {
				t.Errorf("%v, gate %g: got %g and %g, want %g and %g", tier, g, dGate[i], dUp[i], wantGate, wantUp)
			}
		}
	})
}

func TestStoreAndTransposeKeepValues(t *testing.T) {
	const rows, cols = 2 * BlockSize, 3 * BlockSize
	limits := map[Format]float32{F32: 0, F16: 0.002, Q8: 0.03, Q4: 0.4}
	blank := func(format Format, rows, cols int) Matrix {
		return NewMatrix(format, rows, cols, make([]byte, format.PackedBytes(rows, cols)))
	}
	values, row := randomValues(rand.New(rand.NewPCG(7, 8)), rows*cols), make([]float32, rows)
	for _, tier := range Supported() {
		for from := range limits {
			for to := range limits {
				m, transpose := blank(from, rows, cols), blank(to, cols, rows)
				tier.Store(&m, values)
				tier.Transpose(&transpose, &m, make([]float32, BlockSize*cols))
				for c := range cols {
					transpose.Row(c, row)
					for r, got := range row {
						if want := values[r*cols+c]; !(abs(got-want) <= limits[from]+limits[to]) {
							t.Fatalf("%v, format %d to %d: value %d, %d is %g, want %g", tier, from, to, r, c, got, want)
						}
					}
				}
			}
		}
	}
}
