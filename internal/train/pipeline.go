package train

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
)

// A Wrapper lets a simulation or a test watch or change the work on a batch, forwards or back. run changes x in place.
type Wrapper func(back bool, lengths []int, x []float32, run func() error) error

// A Summer makes recorders that add their gradients to the same sums. engine.Learner states the rules.
type Summer interface {
	NewRecorder() engine.Recorder
	Gather() error
}

// A Pipeline takes one minibatch at a time through a stage, in tuning or in pretraining. One goroutine uses it.
type Pipeline struct {
	// Wrap, unless nil, surrounds the work on each batch.
	Wrap Wrapper

	place    Place
	settings Settings
	summer   Summer
	sums     []float32
	tapes    []engine.Recorder
	rows     []float32
}

// NewPipeline returns one that leaves each minibatch's gradient in the summer's sums.
func NewPipeline(place Place, settings Settings, summer Summer, sums []float32) *Pipeline {
	return &Pipeline{place: place, settings: settings, summer: summer, sums: sums}
}

// Ends are where a stage's rows come from and go to. Each call is for one whole batch, and a send may overwrite it.
type Ends interface {
	ReceiveStates(x []float32) error
	SendStates(x []float32) error
	ReceiveGradient(x []float32) error
	SendGradient(x []float32) error
}

// ForwardBackward takes a plan's batches forwards and, if it learns, back again. Once the pipeline is full, it alternates one of each (1F1B).
func (p *Pipeline) ForwardBackward(plan Plan, ends Ends) (Norms, error) {
	if err := plan.validate(p.settings); err != nil {
		return Norms{}, err
	}
	if err := p.summer.Gather(); err != nil { // what a minibatch that failed has left
		return Norms{}, err
	}
	clear(p.sums)
	var received float64
	lead := Depth(p.place.Number, p.place.Stages) - 1
	for i := range len(plan.Batches) + lead {
		if i < len(plan.Batches) {
			if err := p.forward(plan, i, ends); err != nil {
				return Norms{}, err
			}
		}
		if plan.Learn && i >= lead {
			squares, err := p.backward(plan, i-lead, ends)
			if err != nil {
				return Norms{}, err
			}
			received += squares
		}
	}
	if err := p.summer.Gather(); err != nil {
		return Norms{}, err
	}
	return Norms{Received: Norm(received), Own: Norm(Squares(p.sums))}, nil
}

// batch returns the tape and the memory for a batch's rows.
func (p *Pipeline) batch(plan Plan, i int) (engine.Recorder, []float32) {
	at := 0
	if plan.Learn {
		at = i % Depth(p.place.Number, p.place.Stages)
	}
	if at == len(p.tapes) {
		p.tapes = append(p.tapes, p.summer.NewRecorder())
	}
	p.rows = xslices.Resize(p.rows, sum(plan.Batches[i])*p.place.Config.Width)
	return p.tapes[at], p.rows
}

func (p *Pipeline) forward(plan Plan, i int, ends Ends) error {
	tape, x := p.batch(plan, i)
	if err := ends.ReceiveStates(x); err != nil {
		return err
	}
	if err := p.compute(false, plan.Batches[i], x, func() error { return tape.Forward(x, plan.Batches[i]) }); err != nil {
		return err
	}
	return ends.SendStates(x)
}

// backward passes zeros on in place of a gradient that is not finite, so that the minibatch ends in order and only its sender is suspected.
func (p *Pipeline) backward(plan Plan, i int, ends Ends) (squares float64, err error) {
	tape, x := p.batch(plan, i)
	if err := ends.ReceiveGradient(x); err != nil {
		return 0, err
	}
	if squares = Squares(x); Norm(squares) == notFinite {
		clear(x)
	}
	if err := p.compute(true, plan.Batches[i], x, func() error { return tape.Backward(x) }); err != nil {
		return 0, err
	}
	return squares, ends.SendGradient(x)
}

func (p *Pipeline) compute(back bool, lengths []int, x []float32, run func() error) error {
	if p.Wrap == nil {
		return run()
	}
	return p.Wrap(back, lengths, x, run)
}
