package calibrate

import (
	"github.com/gimbal/gimbal/internal/compute/engine"
)

// experts finds the moments of each expert's second site when its turn comes, since all of them together could be larger than the layer.
// The first sites share the moments of the whole text: one expert sees too few tokens to learn more of the stream.
type experts struct {
	layer *engine.Stage
	// normed and weights have the normalised stream, and how much each token matters.
	normed, weights []float32
	inputOf         func(expert int) (engine.Dense, []int, []float32)
	moments         *moments
}

// close frees the layer, and leaves e ready for another.
func (e *experts) close() {
	if e.layer != nil {
		e.layer.Close()
	}
	e.layer, e.inputOf, e.normed, e.weights = nil, nil, e.normed[:0], e.weights[:0]
}

func (e *experts) momentsOf(expert int) (*moments, error) {
	if e.inputOf == nil {
		e.inputOf = e.layer.NewTape().Route(e.normed)
	}
	input, tokens, weights := e.inputOf(expert)
	for i, token := range tokens {
		weights[i] *= e.weights[token]
	}
	if len(tokens) == 0 { // Nothing is known, so every input counts alike.
		input, weights = engine.NewDense(1, input.Cols), []float32{1}
		for i := range input.Values {
			input.Values[i] = 1
		}
	}
	if e.moments == nil {
		e.moments = newMoments(input.Cols)
	}
	e.moments.reset()
	e.moments.add(input, weights)
	return e.moments, e.moments.factor(otherDamping * float32(input.Cols) / float32(input.Rows))
}
