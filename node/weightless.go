package node

import (
	"errors"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

var errWeightless = errors.New("the model has no weights to serve until its training releases some")

// weightless is the engine.Runner of revision 0 in a model that is born untrained. With it a peer links and is routed like any other.
type weightless struct{}

func (weightless) NewCache() engine.Cache                 { return emptyCache{} }
func (weightless) Charge(tokens int) int                  { return engine.WholePages(tokens) }
func (weightless) Forward([]engine.Span, []float32) error { return errWeightless }
func (weightless) Embed([]int32, []float32) error         { return errWeightless }
func (weightless) Logits(_, _ []float32) error            { return errWeightless }
func (weightless) Branches() bool                         { return false }
func (weightless) Close()                                 {}

func (weightless) CannotLearn() error { return errWeightless }
func (weightless) DropTransposes()    {}

func (weightless) Adapt(int, []float32) (func() engine.Cache, error) { return nil, errWeightless }

func (weightless) NewTuner(int, []float32, []float32) (engine.Learner, error) {
	return nil, errWeightless
}

type emptyCache struct{}

func (emptyCache) Len() int { return 0 }
func (emptyCache) Free()    {}

func (emptyCache) Expect(int)          {}
func (emptyCache) Gaps() []model.Range { return nil }
