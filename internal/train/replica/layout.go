package replica

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
)

// trainable lists the families of which every weight has a gradient that is checked against PyTorch's.
var trainable = []string{"llama", "mistral", "qwen2", "qwen3"}

// Supports says why a model cannot be pretrained.
func Supports(c model.Config) error {
	if !slices.Contains(trainable, c.Architecture) {
		return fmt.Errorf("not every weight of a %.60q model can be trained: choose a dense model (%s)", c.Architecture, strings.Join(trainable, ", "))
	}
	return c.Validate()
}

// A Tensor is a matrix or a vector of a stage's shard, and where it lies among the stage's values.
type Tensor struct {
	model.Tensor
	Offset int
}

// Of returns the tensor's part of a stage's values, or of their gradients.
func (t Tensor) Of(values []float32) []float32 { return values[t.Offset:][:t.Len()] }

func (t Tensor) dense(values []float32) engine.Dense {
	return engine.AsRows(t.Of(values), t.Info(model.F32).Cols)
}

// Tensors lists what a stage learns, in order. The norms on the stream have no scales: the matrices after them can learn any.
func Tensors(p train.Place) (tensors []Tensor) {
	offset := 0
	for _, t := range p.Config.ShardTensors(p.Layers) {
		if t.Role == model.Matrix || t.Role == model.Vector {
			tensors = append(tensors, Tensor{t, offset})
			offset += int(t.Len())
		}
	}
	return tensors
}

// Size counts a stage's values.
func Size(p train.Place) (size int) {
	for _, t := range Tensors(p) {
		size += int(t.Len())
	}
	return size
}

// Named views a stage's values, or their gradients, as an engine takes them.
func Named(p train.Place, values []float32) engine.Tensors {
	named := engine.Tensors{}
	for _, t := range Tensors(p) {
		named[t.Name] = t.dense(values)
	}
	return named
}

// Draw returns a founder's first values. Whoever knows the seed knows them. Each matrix is Gaussian, and so is as likely in any basis.
func Draw(p train.Place, seed [32]byte) []float32 {
	values, random := make([]float32, Size(p)), rand.New(rand.NewChaCha8(seed))
	for _, t := range Tensors(p) {
		part := t.Of(values)
		mean, spread := initial(p.Config, t)
		for i := range part {
			part[i] = float32(mean + spread*random.NormFloat64())
		}
	}
	return values
}

func initial(c model.Config, t Tensor) (mean, spread float64) {
	spread = math.Sqrt(0.4 / float64(c.Width)) // Nguyen and Salazar's, 2019
	switch {
	case strings.HasSuffix(t.Name, ".bias"):
		return 0, 0
	case t.Role == model.Vector:
		return 1, 0
	case t.Layer >= 0 && t.Writes: // All the sublayers together add as much to the stream at any depth.
		return 0, spread / math.Sqrt(float64(2*c.Layers))
	}
	return 0, spread
}

func checkValues(values []float32, size int, what string) error {
	if len(values) != size {
		return fmt.Errorf("%s has %d values, where this stage has %d", what, len(values), size)
	}
	if !(train.Squares(values) <= math.MaxFloat64) {
		return fmt.Errorf("%s has a value that is not finite", what)
	}
	return nil
}
