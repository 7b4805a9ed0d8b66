// Package pretraining is a stage's side of a minibatch that trains every weight, at a holder or an entry.
package pretraining

import (
	"context"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/rounds"
)

// Memory for minibatches is kept for this long after the last one.
const linger = time.Minute

// Runs lends a stage's replica to each minibatch that comes. It is safe for concurrent use.
type Runs struct {
	Rounds *rounds.Holder
	// Wrap may be nil.
	Wrap train.Wrapper

	mu     sync.Mutex
	active int
	kept   *kept
	expiry *time.Timer
}

// kept is what minibatches leave for later ones with the same replica and window.
type kept struct {
	replica *replica.Replica
	window  int
	free    []*workspace // Runs.mu guards it

	mu sync.Mutex
	// gathered sums the mean gradients of so many minibatches, which await a step.
	gathered []float32
	count    int
}

// A workspace has one minibatch's own sums, so that nothing of it reaches the replica unless the entry orders a step.
type workspace struct {
	*train.Pipeline
	sums []float32
	// ends and head are nil but at an entry.
	ends *endsTape
	head *train.Head
}

// An endsTape runs the embedding and the head, on two goroutines. In a tied model they add to the same sums.
type endsTape struct {
	*replica.Tape
	mu sync.Mutex
}

func (t *endsTape) Loss(x []float32, targets []int32, gradient []float32) (float64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.Tape.Loss(x, targets, gradient)
}

func (t *endsTape) EmbedBackward(tokens []int32, gradient []float32) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.Tape.EmbedBackward(tokens, gradient)
}

type summer struct {
	replica *replica.Replica
	sums    []float32
}

func (s summer) NewRecorder() engine.Recorder { return s.replica.NewTape(s.sums) }
func (s summer) Gather() error                { return s.replica.Gather(s.sums) }

// A Run is one minibatch at one stage. One goroutine uses it, and closes it once.
type Run struct {
	*workspace
	runs *Runs
	kept *kept
	loan *rounds.Loan
}

// Begin borrows the replica.
func (r *Runs) Begin(ctx context.Context, terms pretrain.Terms) (*Run, error) {
	if err := train.CheckWindow(r.Rounds.Self.Manifest.Config, terms.Window); err != nil {
		return nil, wire.Refuse(wire.Invalid, "%v", err)
	}
	loan, err := r.Rounds.Borrow(ctx, terms.Round, terms.Optimiser, terms.Settings().BatchTokens())
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active == 2*pretrain.MaxRoutes { // Some may be closing.
		loan.Return()
		return nil, wire.RefuseBusy(time.Second, "stage %d is already training %d minibatches", loan.Place.Number, r.active)
	}
	if r.active++; r.kept == nil || r.kept.replica != loan.Replica || r.kept.window != terms.Window {
		r.kept = &kept{replica: loan.Replica, window: terms.Window}
	}
	run := &Run{runs: r, kept: r.kept, loan: loan}
	if last := len(r.kept.free) - 1; last >= 0 {
		run.workspace, r.kept.free = r.kept.free[last], r.kept.free[:last]
	} else {
		run.workspace = r.newWorkspace(loan.Replica, loan.Place, terms.Settings())
	}
	return run, nil
}

func (r *Runs) newWorkspace(of *replica.Replica, place train.Place, settings train.Settings) *workspace {
	w := &workspace{sums: make([]float32, replica.Size(place))}
	w.Pipeline = train.NewPipeline(place, settings, summer{of, w.sums}, w.sums)
	if w.Wrap = r.Wrap; place.Number == 0 {
		w.ends = &endsTape{Tape: of.NewTape(w.sums)}
		w.head = train.NewHead(w.ends)
	}
	return w
}

// Context ends early if the round closes without this minibatch.
func (r *Run) Context() context.Context { return r.loan.Ctx }

// Head takes an entry's loss.
func (r *Run) Head() *train.Head { return r.head }

// Embed writes the tokens' embeddings to x. Only the entry has them.
func (r *Run) Embed(tokens []int32, x []float32) error { return r.ends.Embed(tokens, x) }

// EmbedBackward takes the gradient of what Embed wrote.
func (r *Run) EmbedBackward(tokens []int32, x []float32) error {
	return r.ends.EmbedBackward(tokens, x)
}

// Obey carries out an order. The minibatch's rows cross ends.
func (r *Run) Obey(_ context.Context, order control.Order, ends train.Ends) (result control.Result, err error) {
	switch {
	case r.loan.Ctx.Err() != nil:
		err = context.Cause(r.loan.Ctx)
	case order.Plan != nil:
		result.Norms, err = r.ForwardBackward(*order.Plan, ends)
	case order.Step != nil && order.Step.Validate() == nil && order.Gather <= pretrain.MaxRoutes:
		err = r.kept.step(r.sums, *order.Step, order.Gather)
	default:
		err = wire.Refuse(wire.Invalid, "pretraining has no such order")
	}
	return result, err
}

// step waits until it has so many minibatches. Each has been clipped alone, so no route can outweigh the others.
func (k *kept) step(sums []float32, step train.Step, gather int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if gather <= 1 && k.count == 0 {
		return k.replica.Step(sums, step)
	}
	if k.gathered == nil {
		k.gathered = make([]float32, len(sums))
	}
	scale := float32(step.Scale)
	for i, sum := range sums {
		k.gathered[i] += scale * sum
	}
	if k.count++; k.count < gather {
		return nil
	}
	step.Scale, k.count = 1/float64(k.count), 0
	defer clear(k.gathered)
	return k.replica.Step(k.gathered, step)
}

// Close gives the replica back.
func (r *Run) Close() {
	r.loan.Return()
	runs := r.runs
	runs.mu.Lock()
	defer runs.mu.Unlock()
	r.kept.free, runs.active = append(r.kept.free, r.workspace), runs.active-1
	if runs.expiry == nil {
		runs.expiry = time.AfterFunc(linger, runs.forget)
	}
	runs.expiry.Reset(linger)
}

func (r *Runs) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active == 0 {
		r.kept = nil
	}
}
