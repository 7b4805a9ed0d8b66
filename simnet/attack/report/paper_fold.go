package report

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	// stretch is the paper's epsilon: a transform that is not orthogonal has singular values within exp(+-stretch).
	stretch = 0.01
	// Each step picks one of so many transforms. It rounds afresh whichever it picks, and drawing one costs more than the step.
	stockSize = 16
)

// A foldVariant is one way of folding transforms into the weights on the two sides of a boundary.
type foldVariant struct {
	format     string
	orthogonal bool
}

func (l foldVariant) round(v float64) float64 {
	switch l.format {
	case "f16":
		return float64(float16.Fromfloat32(float32(v)).Float32())
	case "bf16":
		bits := math.Float32bits(float32(v))
		return float64(math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff))
	}
	return float64(float32(v))
}

// A folding follows some rows of the weights through the paper's method. A row that writes to the boundary is
// multiplied by each transform, and a row that reads from it by the inverse's transpose, so that their products
// should never change; each is then rounded for storage. Rows do not affect each other, so a few show the error of all.
type folding struct {
	variants    []foldVariant
	width, rows int
	// values holds, for each variant, its writing rows and then its reading rows. They start as different rows of the identity,
	// so that they round independently and their products should stay 0.
	values []float64
	scales []float64
	stock  [stockSize]*haar.Transform
	random *rand.Rand
	done   int
}

func newFolding(variants []foldVariant, width, rows int, random *rand.Rand) *folding {
	f := &folding{variants: variants, width: width, rows: min(rows, width/2), scales: make([]float64, width), random: random}
	f.values = make([]float64, len(variants)*2*f.rows*width)
	for row := range len(variants) * 2 * f.rows {
		f.values[row*width+row%(2*f.rows)] = 1
	}
	for i := range f.stock {
		f.stock[i] = haar.New(dense.Seed(random), width)
	}
	return f
}

func (f *folding) row(variant, side, row int) []float64 {
	return f.values[((2*variant+side)*f.rows+row)*f.width:][:f.width]
}

// runTo folds transforms until there have been so many.
func (f *folding) runTo(ctx context.Context, transforms int, progress func(done int)) error {
	for ; f.done < transforms; f.done++ {
		if f.done%64 == 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			progress(f.done)
		}
		f.step()
	}
	progress(f.done)
	return nil
}

// step applies U D, for a Haar-random U. The paper's U D V' is no different, since V' merges with the next U.
func (f *folding) step() {
	f.stock[f.random.IntN(stockSize)].MulRight(f.values)
	drawn := false
	for at, l := range f.variants {
		if !l.orthogonal && !drawn {
			for i := range f.scales {
				f.scales[i] = math.Exp(stretch * (2*f.random.Float64() - 1))
			}
			drawn = true
		}
		for row := range f.rows {
			writer, reader := f.row(at, 0, row), f.row(at, 1, row)
			for i, scale := range f.scales {
				if l.orthogonal {
					scale = 1
				}
				writer[i], reader[i] = l.round(writer[i]*scale), l.round(reader[i]/scale)
			}
		}
	}
}

// drift is the relative error of a state that crosses a variant's boundary.
func (f *folding) drift(variant int) float64 {
	var squares float64
	for w := range f.rows {
		for r := range f.rows {
			var product float64
			for i, v := range f.row(variant, 0, w) {
				product += v * f.row(variant, 1, r)[i]
			}
			squares += product * product
		}
	}
	return math.Sqrt(squares*float64(f.width)) / float64(f.rows)
}
