package train

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// A Place is a stage's part of the model.
type Place struct {
	Config         model.Config
	Layers         model.Range
	Number, Stages int
}

// A Wrapper lets a simulation or a test watch or change the work on a batch, forwards or back. run changes x in place.
type Wrapper func(back bool, lengths []int, x []float32, run func() error) error

// A Stage trains one stage's adapter, in that stage's basis. One goroutine uses it.
type Stage struct {
	// Wrap, unless nil, surrounds the work on each batch.
	Wrap Wrapper

	place    Place
	settings Settings
	learner  engine.Learner
	state    state
	sums     []float32
	tapes    []engine.Recorder
	rows     []float32
}

// New begins a run with an adapter that changes nothing.
func New(stage engine.Runner, place Place, settings Settings) (*Stage, error) {
	size := engine.AdapterSize(place.Config, place.Layers, settings.Rank)
	s := &Stage{place: place, settings: settings, state: newState(size), sums: make([]float32, size)}
	settings.Initialise(place.Config, place.Layers, place.Number, s.state.values)
	var err error
	s.learner, err = stage.NewTuner(settings.Rank, s.state.values, s.sums)
	return s, err
}

// NewHead returns what takes an entry's loss.
func (s *Stage) NewHead() *Head { return NewHead(s.learner.NewRecorder()) }

// Embed writes the tokens' embeddings to x. Only the entry has them.
func (s *Stage) Embed(tokens []int32, x []float32) error { return s.learner.Embed(tokens, x) }

// Close frees what the engine holds for the run.
func (s *Stage) Close() { s.learner.Close() }

// Ends are where a stage's rows come from and go to. Each call is for one whole batch, and a send may overwrite it.
type Ends interface {
	ReceiveStates(x []float32) error
	SendStates(x []float32) error
	ReceiveGradient(x []float32) error
	SendGradient(x []float32) error
}

// ForwardBackward takes a plan's batches forwards and, if it learns, back again. Once the pipeline is full, it alternates one of each (1F1B).
func (s *Stage) ForwardBackward(plan Plan, ends Ends) (Norms, error) {
	if err := plan.validate(s.settings); err != nil {
		return Norms{}, err
	}
	clear(s.sums)
	var received float64
	lead := Depth(s.place.Number, s.place.Stages) - 1
	for i := range len(plan.Batches) + lead {
		if i < len(plan.Batches) {
			if err := s.forward(plan, i, ends); err != nil {
				return Norms{}, err
			}
		}
		if plan.Learn && i >= lead {
			squares, err := s.backward(plan, i-lead, ends)
			if err != nil {
				return Norms{}, err
			}
			received += squares
		}
	}
	if err := s.learner.Gather(); err != nil {
		return Norms{}, err
	}
	return Norms{Received: Norm(received), Own: Norm(Squares(s.sums))}, nil
}

// batch returns the tape and the memory for a batch's rows.
func (s *Stage) batch(plan Plan, i int) (engine.Recorder, []float32) {
	at := 0
	if plan.Learn {
		at = i % Depth(s.place.Number, s.place.Stages)
	}
	if at == len(s.tapes) {
		s.tapes = append(s.tapes, s.learner.NewRecorder())
	}
	s.rows = xslices.Resize(s.rows, sum(plan.Batches[i])*s.place.Config.Width)
	return s.tapes[at], s.rows
}

func (s *Stage) forward(plan Plan, i int, ends Ends) error {
	tape, x := s.batch(plan, i)
	if err := ends.ReceiveStates(x); err != nil {
		return err
	}
	if err := s.compute(false, plan.Batches[i], x, func() error { return tape.Forward(x, plan.Batches[i]) }); err != nil {
		return err
	}
	return ends.SendStates(x)
}

// backward passes zeros on in place of a gradient that is not finite, so that the minibatch ends in order and only its sender is suspected.
func (s *Stage) backward(plan Plan, i int, ends Ends) (squares float64, err error) {
	tape, x := s.batch(plan, i)
	if err := ends.ReceiveGradient(x); err != nil {
		return 0, err
	}
	if squares = Squares(x); Norm(squares) == notFinite {
		clear(x)
	}
	if err := s.compute(true, plan.Batches[i], x, func() error { return tape.Backward(x) }); err != nil {
		return 0, err
	}
	return squares, ends.SendGradient(x)
}

func (s *Stage) compute(back bool, lengths []int, x []float32, run func() error) error {
	if s.Wrap == nil {
		return run()
	}
	return s.Wrap(back, lengths, x, run)
}

// Step applies the last minibatch's gradient.
func (s *Stage) Step(step Step) error {
	if err := step.Validate(); err != nil {
		return err
	}
	s.state.adamW(s.sums, step)
	return s.learner.Reload()
}

// Save returns the adapter as a piece, with the optimiser's state unless it is final.
func (s *Stage) Save(final bool) []byte { return s.state.encode(final) }

// Load goes on from a piece. A final one has no state for the optimiser, which then begins afresh.
func (s *Stage) Load(piece []byte) error {
	final := int64(len(piece)) == pieceBytes(len(s.sums), true)
	loaded, err := decode(piece, len(s.sums), final)
	if final {
		values := loaded.values
		loaded = newState(len(s.sums))
		copy(loaded.values, values)
	}
	if err != nil {
		return err
	}
	copy(s.state.values, loaded.values)
	loaded.values = s.state.values // The learner reads these.
	s.state = loaded
	return s.learner.Reload()
}
