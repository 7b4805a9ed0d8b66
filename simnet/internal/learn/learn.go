// Package learn has the attacks that train: the bridges, all the weights, or a stand-in for the entry.
package learn

import (
	"fmt"
	"math/rand/v2"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	maxTokens = 1 << 30
	maxChecks = 1000
)

// effort is the flags that the training attacks share.
type effort struct {
	tokens, checks int
	rate           float64
}

func newEffort(flags *pflag.FlagSet, checks int, rate float64) *effort {
	e := &effort{}
	flags.IntVar(&e.tokens, "tokens", 0, "how many `TOKENS` each run trains on; 0 fits the whole attack into a minute or two")
	flags.IntVar(&e.checks, "checks", checks, "how many `TIMES` each run is scored")
	flags.Float64Var(&e.rate, "rate", rate, "the learning `RATE`")
	return e
}

// settle checks the flags, and gives an unset --tokens a share of the time.
func (e *effort) settle(c model.Config, share float64) error {
	switch {
	case e.tokens < 0 || e.tokens > maxTokens:
		return fmt.Errorf("--tokens must be from 0 to %d", maxTokens)
	case e.checks < 1 || e.checks > maxChecks:
		return fmt.Errorf("--checks must be from 1 to %d", maxChecks)
	case !(e.rate > 0 && e.rate <= 0.5):
		return fmt.Errorf("--rate must be above 0 and at most 0.5, not %g", e.rate)
	case e.tokens == 0:
		e.tokens = affordable(c, share)
	}
	return nil
}

// affordable is about how many tokens two cores take through a model and back in so many minutes.
// It goes by the model's size and not by a clock, so that a run can be repeated.
func affordable(c model.Config, minutes float64) int {
	const (
		weightsPerMinute = 2.5e12
		overhead         = 6e6 // what a token costs besides, in weights
		step             = 512
	)
	weights := overhead
	for _, w := range c.Weights() {
		weights += float64(w.Len())
	}
	return max(1, int(minutes*weightsPerMinute/weights/step)) * step
}

func count(n int) string { return humanize.Comma(int64(n)) }

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }
