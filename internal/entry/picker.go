package entry

import (
	"slices"

	"github.com/gimbal/gimbal/internal/query"
	"github.com/gimbal/gimbal/internal/sample"
)

// A picker chooses the tokens of one answer. It is asked once for each, in order, and every token that it gives is sent.
type picker struct {
	sampler *sample.Sampler
	stops   []int32
}

func (e *Entry) newPicker(request query.Request) (*picker, error) {
	return &picker{sampler: sample.New(request.Sampling), stops: request.Stops}, nil
}

// pick may change logits. last says that the answer ends with this token.
func (p *picker) pick(logits []float32, position int) (token query.Token, last bool, err error) {
	token.ID, err = p.sampler.Pick(logits, position)
	return token, slices.Contains(p.stops, token.ID), err
}
