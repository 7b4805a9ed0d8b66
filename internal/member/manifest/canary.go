package manifest

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	canaryTokens = 8
	canaryLogits = 32 // from each end of the ranking

	// Squared error over variance. Rounding gives under 0.01; a wrong port gives about 1 or more.
	canaryTolerance = 0.1
	// A mixture of experts may need more.
	canaryMargin, maxCanaryTolerance = 4, 0.5
)

// CanaryPrompt returns the tokens from which NewCanary's logits must come.
func CanaryPrompt(c model.Config) []int32 {
	prompt := make([]int32, min(canaryTokens, c.Context))
	for i := range prompt {
		prompt[i] = int32((c.Vocab/7 + 37*i) % c.Vocab)
	}
	return prompt
}

// NewCanary keeps the highest and the lowest of the logits that follow the prompt.
func NewCanary(prompt []int32, logits []float32) Canary {
	ranked := make([]int32, len(logits))
	for i := range ranked {
		ranked[i] = int32(i)
	}
	slices.SortStableFunc(ranked, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
	keep := min(canaryLogits, len(ranked)/2)
	canary := Canary{Prompt: prompt, IDs: slices.Concat(ranked[:keep], ranked[len(ranked)-keep:])}
	for _, id := range canary.IDs {
		canary.Logits = append(canary.Logits, logits[id])
	}
	return canary
}

// Matches reports whether a whole row of logits is the canary's, up to rounding.
func (c Canary) Matches(logits []float32) bool {
	return c.Miss(logits) <= min(max(canaryTolerance, canaryMargin*c.HonestMiss), maxCanaryTolerance)
}

// Miss is the squared error of a whole row of logits, over the variance of the canary's.
func (c Canary) Miss(logits []float32) float64 {
	var mean, variance, squaredError float64
	for _, want := range c.Logits {
		mean += float64(want) / float64(len(c.Logits))
	}
	for i, id := range c.IDs {
		want := float64(c.Logits[i])
		miss := float64(logits[id]) - want
		variance += (want - mean) * (want - mean)
		squaredError += miss * miss
	}
	return squaredError / max(variance, 1e-30)
}

func (c Canary) validate(config model.Config) error {
	outside := func(id int32) bool { return id < 0 || int(id) >= config.Vocab }
	if len(c.Prompt) == 0 || len(c.Prompt) > min(maxCanary, config.Context) || len(c.IDs) == 0 || len(c.IDs) != len(c.Logits) ||
		slices.ContainsFunc(c.Prompt, outside) || slices.ContainsFunc(c.IDs, outside) || !(c.Drift >= 0 && c.HonestMiss >= 0) {
		return errors.New("its canary is malformed")
	}
	return nil
}
