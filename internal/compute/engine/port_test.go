package engine

import (
	"math"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

func TestPortMultiplies(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		for _, shape := range [][2]int{{1, 1}, {40, portRows + 5}, {160, 7}} {
			d, rows := shape[0], shape[1]
			matrix, src := randomValues(1, d*d), randomValues(2, rows*d)
			pool.tier.Scale(src[:d], src[:d], 1e5) // beyond f16
			want := make([]float32, len(src))
			for i := range want {
				sum := 0.0
				for k := range d {
					sum += float64(src[i/d*d+k]) * float64(matrix[k*d+i%d])
				}
				want[i] = float32(sum)
			}
			for quant, limit := range map[model.Quant]float64{model.F32: 1e-6, model.Q8_0: 5e-4} {
				port, got, inPlace := NewPort(matrix, d, quant), randomValues(3, len(src)), slices.Clone(src)
				port.Apply(pool, got, src)
				for at := 0; at < len(src); at += d {
					if e := relativeError(got[at:], want[at:at+d]); !(e < limit) {
						t.Fatalf("%s, d = %d: row %d has an error of %g", quant, d, at/d, e)
					}
				}
				port.Apply(pool, inPlace, inPlace)
				wantSame(t, "in place", inPlace, got)
			}
		}
	})
}

func TestErasedPortKeepsNothing(t *testing.T) {
	port, x := NewPort(randomValues(1, 64*64), 64, model.F16), randomValues(2, 64)
	port.Apply(newPool(t, 1), x, x)
	rows := port.spare
	port.Erase()
	port.Erase()
	if port.forth.memory != nil || slices.Max(rows) != 0 {
		t.Error("the matrix, or what it last multiplied, is still in memory")
	}
	port.Apply(newPool(t, 1), x, x)
	if slices.ContainsFunc(x, func(v float32) bool { return !math.IsNaN(float64(v)) }) {
		t.Error("an erased port gave a number")
	}
}
