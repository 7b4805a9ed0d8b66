package calibrate

import (
	"errors"
	"math"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

const (
	blockLen = gguf.Q4BlockLen
	// leastDamping is a share of the mean diagonal, for an input that stays zero throughout the text.
	leastDamping = 1e-4
)

// moments holds the lower triangle of H, the sum of x'x over a matrix's inputs x, and then in its place the L of H = L L'.
// An error e in a row of the matrix costs e H e' in its output.
type moments struct {
	width int
	// panels[j] is blockLen columns, from the diagonal down.
	panels []engine.Dense
	spare  []float32
	// oneCore multiplies on the goroutine that calls. A product is one panel wide, so a pool could not share it out.
	oneCore *engine.Pool
}

func newMoments(width int) *moments {
	m := &moments{width: width, oneCore: engine.NewPool(1)}
	for first := 0; first < width; first += blockLen {
		m.panels = append(m.panels, engine.NewDense(width-first, blockLen))
	}
	return m
}

func (m *moments) reset() {
	for _, panel := range m.panels {
		clear(panel.Values)
	}
}

func rows(d engine.Dense, first, end int) engine.Dense {
	return engine.AsRows(d.Values[first*d.Cols:end*d.Cols], d.Cols)
}

func (m *moments) scratch(rows, cols int) engine.Dense {
	m.spare = xslices.Resize(m.spare, rows*cols)
	return engine.AsRows(m.spare, cols)
}

// add counts each row of x, multiplied by its weight.
func (m *moments) add(x engine.Dense, weights []float32) {
	const depth = 128 // tokens at a time: a panel of them stays in the first cache
	for first := 0; first < x.Rows; first += depth {
		turned := m.scratch(m.width, min(depth, x.Rows-first))
		for column := 0; column < m.width; column += blockLen {
			band := turned.Values[column*turned.Cols:]
			for token, weight := range weights[first:][:turned.Cols] {
				for i, v := range x.Row(first + token)[column:][:blockLen] {
					band[i*turned.Cols+token] = v * weight
				}
			}
		}
		m.addProduct(0, turned, turned)
	}
}

// addProduct adds a b' to the triangle from a panel on. The rows of a and b start there too.
func (m *moments) addProduct(panel int, a, b engine.Dense) {
	_ = inParallel(len(m.panels)-panel, func(j int) error { // never fails
		m.oneCore.MultiplyAdd(m.panels[panel+j], rows(a, j*blockLen, a.Rows), rows(b, j*blockLen, (j+1)*blockLen).T())
		return nil
	})
}

// factor adds a share of H's diagonal to it, so that chance patterns in a short text are not trusted, and replaces H by L.
func (m *moments) factor(damping float32) error {
	added := make([]float32, m.width)
	var mean float32
	for i := range added {
		added[i] = m.panels[i/blockLen].Row(i % blockLen)[i%blockLen]
		mean += added[i] / float32(m.width)
	}
	if !(mean <= math.MaxFloat32) {
		return errors.New("the model's activations overflow on the calibration text; check that it answers with --quant f32")
	}
	for i := range added {
		added[i] = damping*added[i] + leastDamping*mean + 1e-30
		m.panels[i/blockLen].Row(i % blockLen)[i%blockLen] += added[i]
	}
	for j, panel := range m.panels {
		factorPanel(panel, added[j*blockLen:])
		below := rows(panel, blockLen, panel.Rows)
		negated := m.scratch(below.Rows, blockLen)
		for i, v := range below.Values {
			negated.Values[i] = -v
		}
		m.addProduct(j+1, below, negated)
	}
	return nil
}

// factorPanel is Cholesky's method on one panel. But for rounding, no pivot is less than what damping added to it.
func factorPanel(panel engine.Dense, leastPivots []float32) {
	for i := range panel.Rows {
		row := panel.Row(i)
		for k := range min(i+1, blockLen) {
			pivotRow, rest := panel.Row(k), row[k]
			for c, v := range pivotRow[:k] {
				rest -= v * row[c]
			}
			if k == i {
				row[k] = float32(math.Sqrt(float64(max(rest, leastPivots[k]))))
			} else {
				row[k] = rest / pivotRow[k]
			}
		}
	}
}
