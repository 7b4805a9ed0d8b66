package stage

import (
	"errors"

	"github.com/gimbal/gimbal/internal/base/xslices"
)

// A Head applies the entry's head for one goroutine.
type Head struct {
	stage  *Stage
	job    job
	logits []float32
}

// HeadRows is the most states that a Head takes at once. They share one reading of the weights.
const HeadRows = 8

// NewHead returns a Head, which needs no closing.
func (s *Stage) NewHead() *Head { return &Head{stage: s} }

// Logits returns a row for each state. They last until the next call.
func (h *Head) Logits(states []float32) ([]float32, error) {
	s := h.stage
	rows := len(states) / s.width
	if rows < 1 || rows > HeadRows || len(states) != rows*s.width {
		return nil, errors.New("the head takes a few whole states")
	}
	h.logits = xslices.Resize(h.logits, rows*s.vocab)
	h.job.span.Count, h.job.x, h.job.logits = rows, states, h.logits
	return h.logits, s.run(&h.job)
}
