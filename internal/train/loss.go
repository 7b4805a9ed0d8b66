package train

import "github.com/gimbal/gimbal/internal/compute/engine"

// A Head takes the loss at the entry. One goroutine uses it.
type Head struct {
	tape    engine.Recorder
	rows    []float32
	targets []int32
}

// NewHead takes a recorder of the entry's, which nothing else uses.
func NewHead(tape engine.Recorder) *Head { return &Head{tape: tape} }

// Loss returns the cross-entropy of the states in x, summed over their targets. If it learns, x becomes that sum's gradient.
// The head is as costly as several layers, so rows without a target are left out.
func (h *Head) Loss(x []float32, targets []int32, learn bool) (float64, error) {
	width := len(x) / len(targets)
	h.rows, h.targets = h.rows[:0], h.targets[:0]
	for i, target := range targets {
		if target != engine.NoTarget {
			h.rows, h.targets = append(h.rows, x[i*width:][:width]...), append(h.targets, target)
		}
	}
	if !learn {
		return h.tape.Loss(h.rows, h.targets, nil)
	}
	loss, err := h.tape.Loss(h.rows, h.targets, h.rows)
	clear(x)
	rest := h.rows
	for i, target := range targets {
		if target != engine.NoTarget {
			rest = rest[copy(x[i*width:][:width], rest):]
		}
	}
	return loss, err
}
