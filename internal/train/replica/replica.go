// Package replica is one holder's copy of a stage in pretraining: every weight in f32, as one flat vector, and its optimiser.
package replica

import (
	"cmp"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/optimise"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
)

// A Replica trains every weight of a stage, in that stage's basis. It is safe for concurrent use.
// A tape that is between Forward and Backward when the values change goes back through the new ones.
type Replica struct {
	place     train.Place
	tensors   []Tensor
	optimiser Optimiser
	learner   engine.Pretrainer
	pool      *engine.Pool

	mu     sync.Mutex
	values []float32
	named  engine.Tensors
	// state has the running means of the gradients, those of their squares, and the number of steps.
	state []float32
	muon  optimise.Muon
}

// New returns a replica that computes on the CPU. It copies the values.
func New(p train.Place, values []float32, optimiser Optimiser, pool *engine.Pool) (*Replica, error) {
	stage, err := engine.New(p.Config, p.Layers, model.F32, pool)
	if err != nil {
		return nil, err
	}
	return NewOn(stage, p, values, optimiser, pool)
}

// NewOn is New for any engine. The pool runs the optimiser. The learner is closed with the replica, or after an error.
func NewOn(learner engine.Pretrainer, p train.Place, values []float32, optimiser Optimiser, pool *engine.Pool) (*Replica, error) {
	r := &Replica{place: p, tensors: Tensors(p), learner: learner, pool: pool, values: make([]float32, Size(p)), state: make([]float32, 2*Size(p)+1)}
	r.named, r.muon = Named(p, r.values), optimise.Muon{Momentum: muonMomentum, Decay: weightDecay, Pool: pool}
	var err error
	r.optimiser, err = ParseOptimiser(string(optimiser))
	if err := cmp.Or(err, Supports(p.Config), r.Set(values)); err != nil {
		learner.Close()
		return nil, err
	}
	return r, nil
}

// Memory is about what a replica and one session take, in bytes, with batches of up to so many tokens.
func Memory(p train.Place, batchTokens int) int64 {
	c := p.Config
	// A value has a gradient, two means and two packed copies. Each batch in flight can keep two ports and their transposes.
	values, ports := 6*4*int64(Size(p)), 4*4*int64(c.Width)*int64(c.Width)
	if p.Layers.Entry() {
		values += 2 * 4 * int64(batchTokens) * int64(c.Vocab)
	}
	return values + int64(train.Depth(p.Number, p.Stages))*(ports+int64(batchTokens)*engine.TapeBytes(c, p.Layers))
}

// Close waits for calls in progress, and frees the engine's copy of the weights.
func (r *Replica) Close() { r.learner.Close() }

// Values returns a copy of the weights, in dst's memory if it has room.
func (r *Replica) Values(dst []float32) []float32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append(dst[:0], r.values...)
}

// Set replaces the weights, and keeps the optimiser's state.
func (r *Replica) Set(values []float32) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := checkValues(values, len(r.values), "the checkpoint"); err != nil {
		return err
	}
	copy(r.values, values)
	return r.learner.SetTensors(r.named)
}
