package train

import (
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// A Place is a stage's part of the model.
type Place struct {
	Config         model.Config
	Layers         model.Range
	Number, Stages int
}

// A Stage trains one stage's adapter, in that stage's basis. One goroutine uses it.
type Stage struct {
	*Pipeline
	learner engine.Learner
	state   state
}

// New begins a run with an adapter that changes nothing.
func New(stage engine.Runner, place Place, settings Settings) (*Stage, error) {
	size := engine.AdapterSize(place.Config, place.Layers, settings.Rank)
	s, sums := &Stage{state: newState(size)}, make([]float32, size)
	settings.Initialise(place.Config, place.Layers, place.Number, s.state.values)
	var err error
	s.learner, err = stage.NewTuner(settings.Rank, s.state.values, sums)
	s.Pipeline = NewPipeline(place, settings, s.learner, sums)
	return s, err
}

// NewHead returns what takes an entry's loss.
func (s *Stage) NewHead() *Head { return NewHead(s.learner.NewRecorder()) }

// Embed writes the tokens' embeddings to x. Only the entry has them.
func (s *Stage) Embed(tokens []int32, x []float32) error { return s.learner.Embed(tokens, x) }

// Close frees what the engine holds for the run.
func (s *Stage) Close() { s.learner.Close() }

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
