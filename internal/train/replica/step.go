package replica

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/optimise"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
)

// An Optimiser is a rule by which a replica steps. The same rate suits both.
type Optimiser string

const (
	// AdamW is the default.
	AdamW Optimiser = "adamw"
	// Muon trains the layers' matrices, and leaves the embedding, the head and the vectors to AdamW.
	Muon Optimiser = "muon"
)

const (
	beta1, beta2 = 0.9, 0.99
	muonMomentum = 0.95
	// weightDecay applies to matrices alone.
	weightDecay = 0.1
	// chunkValues is how many values a thread steps at a time.
	chunkValues = 1 << 14
	// The rate rises over the first share of a run, and falls over the last.
	warmUp, coolDown = 0.03, 0.6
	leastRate        = 0.01
)

// ParseOptimiser reads a name as a user would type it. An empty one is the default.
func ParseOptimiser(name string) (Optimiser, error) {
	switch o := cmp.Or(Optimiser(strings.ToLower(strings.TrimSpace(name))), AdamW); o {
	case AdamW, Muon:
		return o, nil
	}
	return "", fmt.Errorf("there is no optimiser %.40q: choose %s or %s", name, AdamW, Muon)
}

// DefaultRate is the peak rate for a model that is trained from nothing. A wider one needs a lower one.
func DefaultRate(c model.Config) float64 { return 3e-3 * min(1, 128/float64(c.Width)) }

// Rate is the learning rate when so much of a run is done.
func Rate(peak, done float64) float64 {
	return peak * max(leastRate, min(done/warmUp, 1, (1-done)/coolDown))
}

// Step applies the gradients that tapes have added to sums, and leaves sums as they are. After an error nothing has changed.
func (r *Replica) Step(sums []float32, step train.Step) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := len(r.values)
	if err := cmp.Or(step.Validate(), checkValues(sums, size, "the gradient")); err != nil {
		return err
	}
	// The count stops growing at 2^24, long after it has ceased to matter.
	r.state[2*size]++
	next := optimise.Step{Number: float64(r.state[2*size]), Rate: step.Rate, Scale: step.Scale}
	for _, t := range r.tensors {
		values, gradient, mean, square := t.Of(r.values), t.Of(sums), t.Of(r.state), t.Of(r.state[size:])
		if w := r.named[t.Name]; r.optimiser == Muon && t.Role == model.Matrix && t.Layer >= 0 {
			r.muon.Apply(next, optimise.MatchAdamW(w), w, gradient, mean)
			continue
		}
		adamW := optimise.AdamW{Beta1: beta1, Beta2: beta2}
		if t.Role == model.Matrix {
			adamW.Decay = weightDecay
		}
		r.pool.Each((len(values)+chunkValues-1)/chunkValues, func(chunk, _ int) {
			first := chunk * chunkValues
			adamW.Apply(next, values[first:], gradient[first:min(first+chunkValues, len(values))], mean[first:], square[first:])
		})
	}
	return r.learner.SetTensors(r.named)
}
