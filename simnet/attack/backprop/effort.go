package backprop

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	// MaxTokens bounds any count of tokens to train on.
	MaxTokens = 1 << 30
	maxChecks = 1000
)

// Effort is the flags that the training attacks share.
type Effort struct {
	Tokens, Checks int
	Rate           float64
}

// NewEffort declares the flags, with these defaults.
func NewEffort(flags *pflag.FlagSet, checks int, rate float64) *Effort {
	e := &Effort{}
	flags.IntVar(&e.Tokens, "tokens", 0, "how many `TOKENS` each run trains on; 0 fits the whole attack into a minute or two")
	flags.IntVar(&e.Checks, "checks", checks, "how many `TIMES` each run is scored")
	flags.Float64Var(&e.Rate, "rate", rate, "the learning `RATE`")
	return e
}

// Resolve checks the flags, and gives an unset --tokens a share of the time.
func (e *Effort) Resolve(c model.Config, share float64) error {
	switch {
	case e.Tokens < 0 || e.Tokens > MaxTokens:
		return fmt.Errorf("--tokens must be from 0 to %d", MaxTokens)
	case e.Checks < 1 || e.Checks > maxChecks:
		return fmt.Errorf("--checks must be from 1 to %d", maxChecks)
	case !(e.Rate > 0 && e.Rate <= 0.5):
		return fmt.Errorf("--rate must be above 0 and at most 0.5, not %g", e.Rate)
	case e.Tokens == 0:
		e.Tokens = Affordable(c, share)
	}
	return nil
}

// Affordable is about how many tokens two cores take through a model and back in so many minutes.
// It goes by the model's size and not by a clock, so that a run can be repeated.
func Affordable(c model.Config, minutes float64) int {
	const (
		weightsPerMinute = 2.5e12
		overhead         = 6e6 // what a token costs besides, in weights
		step             = 512
	)
	weights := overhead
	for _, w := range c.Tensors() {
		weights += float64(w.Len())
	}
	return max(1, int(minutes*weightsPerMinute/weights/step)) * step
}
