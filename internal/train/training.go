// Package train is one stage's share of training, and the rules by which an entry judges a step. It does no I/O.
package train

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// Limits on a run and on each of its minibatches.
const (
	MaxRank            = 64
	MaxExamples        = 1024
	MaxMinibatchTokens = 16384
)

const (
	// A batch of fewer tokens wastes the kernels, and one of more leaves other stages waiting.
	minBatchTokens, maxBatchTokens = 96, 256
	maxWindow                      = 2048
	maxDepth                       = 16
)

// Settings hold for a whole run.
type Settings struct {
	Rank int `json:"rank"`
	// Window is the most tokens in an example.
	Window int `json:"window"`
	// Seed fixes the adapters' first values.
	Seed uint64 `json:"seed"`
}

// Validate says what is out of range.
func (s Settings) Validate(c model.Config) error {
	if s.Rank < 1 || s.Rank > MaxRank {
		return fmt.Errorf("--rank is from 1 to %d", MaxRank)
	}
	return CheckWindow(c, s.Window)
}

// CheckWindow says why examples of a model cannot have so many tokens.
func CheckWindow(c model.Config, window int) error {
	if most := min(maxWindow, c.Context); window < 2 || window > most {
		return fmt.Errorf("--window is from 2 to %d tokens", most)
	}
	return nil
}

// Initialise draws a stage's first adapter into zeros. Its Ups stay zero, so it starts by changing nothing.
func (s Settings) Initialise(c model.Config, layers model.Range, stage int, values []float32) {
	random := rand.New(rand.NewPCG(s.Seed, uint64(stage)))
	for _, site := range engine.SplitAdapter(c, layers, s.Rank, values) {
		bound := 1 / math.Sqrt(float64(site.Down.Cols))
		for i := range site.Down.Values {
			site.Down.Values[i] = float32(bound * (2*random.Float64() - 1))
		}
	}
}

// BatchTokens is the most tokens that go round together.
func (s Settings) BatchTokens() int { return max(s.Window, maxBatchTokens) }

// Depth is how many batches a stage takes forwards before it waits for the first one's gradient: one for each
// stage from it to the loss, so that none is idle.
func Depth(number, stages int) int { return min(stages+1-number, maxDepth) }

// TransposeBytes is about what a stage takes while it has any run.
func TransposeBytes(shardBytes int64, quant model.Quant) int64 {
	if quant == model.Q4_0 { // Its transposes are in q8_0.
		return 2 * shardBytes
	}
	return shardBytes
}

// Memory is about what each run takes besides, in bytes.
func Memory(p Place, s Settings) int64 {
	c := p.Config
	// A value has a gradient, two means and two packed copies. Each batch in flight can keep two ports and their transposes.
	values, ports := 6*4*int64(engine.AdapterSize(c, p.Layers, s.Rank)), 4*4*int64(c.Width)*int64(c.Width)
	return values + int64(Depth(p.Number, p.Stages))*(ports+int64(s.BatchTokens())*engine.TapeBytes(c, p.Layers))
}

// A Plan is all that a holder is told of a minibatch.
type Plan struct {
	// Batches has the length of each sequence of each batch.
	Batches [][]int `json:"batches"`
	// Learn is false for a minibatch that only measures the loss.
	Learn bool `json:"learn"`
}

func (p Plan) validate(s Settings) error {
	all := slices.Concat(p.Batches...)
	if len(all) == 0 || len(all) > MaxExamples || slices.Min(all) < 1 || slices.Max(all) > s.Window || sum(all) > MaxMinibatchTokens {
		return fmt.Errorf("a step has from 1 to %d examples within the window, and at most %d tokens", MaxExamples, MaxMinibatchTokens)
	}
	if slices.ContainsFunc(p.Batches, func(lengths []int) bool { return len(lengths) == 0 || sum(lengths) > s.BatchTokens() }) {
		return errors.New("a batch is empty or too large")
	}
	return nil
}

func sum(values []int) (total int) {
	for _, v := range values {
		total += v
	}
	return total
}
