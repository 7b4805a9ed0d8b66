package backprop

import (
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// NewStage returns an f32 stage that no swarm has published. The caller closes its Engine.
func NewStage(c model.Config, layers model.Range, pool *engine.Pool, fill func(engine.Tensors) error) (*attacker.Shard, error) {
	stage, err := engine.New(c, layers, model.F32, pool)
	if err != nil {
		return nil, err
	}
	weights, err := stage.Tensors()
	if err == nil {
		err = errors.Join(fill(weights), stage.SetTensors(weights))
	}
	if err != nil {
		stage.Close()
		return nil, err
	}
	return &attacker.Shard{Config: c, Layers: layers, Engine: stage}, nil
}

// Untrained returns a fill for NewStage. Whatever writes to the stream or the logits starts at zero.
func Untrained(random *rand.Rand) func(engine.Tensors) error {
	return func(weights engine.Tensors) error {
		for _, name := range slices.Sorted(maps.Keys(weights)) {
			w := weights[name]
			mean, spread := initial(name, w.Cols)
			for i := range w.Values {
				w.Values[i] = float32(mean + spread*random.NormFloat64())
			}
		}
		return nil
	}
}

func initial(name string, inputs int) (mean, spread float64) {
	switch {
	case name == model.Embedding:
		return 0, 1
	case strings.HasSuffix(name, "_norm.weight"):
		return 1, 0
	case name == model.Head, strings.HasSuffix(name, ".bias"), strings.Contains(name, model.Output),
		strings.Contains(name, model.Down), name == model.HeadMix:
		return 0, 0
	}
	return 0, 1 / math.Sqrt(float64(inputs))
}

// Alone is the pipeline of a stage that is a whole model.
func Alone(stage *attacker.Shard) attacker.Pipeline {
	return attacker.Pipeline{Shards: []*attacker.Shard{stage}, Bridges: []dense.Matrix{dense.Identity(stage.Config.Width)}}
}
