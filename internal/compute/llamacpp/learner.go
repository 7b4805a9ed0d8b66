package llamacpp

import (
	"errors"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// CannotLearn says why the device cannot train this stage.
func (s *Stage) CannotLearn() error {
	return errors.New("a GPU takes no adapters; run a holder with --device cpu")
}

// Adapt is refused.
func (s *Stage) Adapt(int, []float32) (func() engine.Cache, error) { return nil, s.CannotLearn() }

// NewTuner is refused.
func (s *Stage) NewTuner(int, []float32, []float32) (engine.Learner, error) {
	return nil, s.CannotLearn()
}

// DropTransposes has none to drop.
func (s *Stage) DropTransposes() {}
