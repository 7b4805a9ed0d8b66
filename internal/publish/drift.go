package publish

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/calibrate"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
)

// The texts are about as long as an audit's.
const driftTexts, driftTokens, driftCanaries = 8, 32, 16

// maxDrift leaves a margin under the widest tolerance of audits.
const maxDrift = 0.5

var errUnsteady = errors.New("rounding changes this model's results so much that audits could not tell honest holders from cheats")

// wireError is a little more than the relative error of the coarsest wire format that a shard format allows.
func wireError(quant model.Quant) float64 {
	switch quant {
	case model.F32:
		return 0.00001
	case model.F16:
		return 0.0005
	}
	return 0.007
}

// measureDrift records in the canary how far honest routes differ. In a mixture, rounding changes some tokens' experts,
// and what that does depends on the model. So texts go round twice: as they are, and disturbed before each stage as a wire would.
func (s *source) measureDrift(r ring, canary *manifest.Canary) error {
	random := rand.New(rand.NewPCG(1, 2))
	texts, err := s.driftTexts(r.Config, random)
	if err != nil {
		return err
	}
	width, size := r.Config.Width, len(texts[0])*r.Config.Width
	x, err := r.run(slices.Concat(texts, texts, slices.Repeat([][]int32{canary.Prompt}, driftCanaries)), func(x []float32) {
		for i := driftTexts * size; i < len(x); i++ {
			x[i] *= float32(1 + wireError(r.Quant)*random.NormFloat64())
		}
	})
	if err != nil {
		return err
	}
	for text := range driftTexts {
		canary.Drift = max(canary.Drift, medianError(x[text*size:][:size], x[(driftTexts+text)*size:], width))
	}
	if !(canary.Drift <= maxDrift) {
		return fmt.Errorf("in %s, %w (a state moves by %.2f of its length); publish it with a finer --quant, or choose another model", r.Quant, errUnsteady, canary.Drift)
	}
	var last []float32
	for states := range slices.Chunk(x[2*driftTexts*size:], len(canary.Prompt)*width) {
		last = append(last, states[len(states)-width:]...)
	}
	logits, err := r.logits(last)
	for row := range slices.Chunk(logits, r.Config.Vocab) {
		canary.HonestMiss = max(canary.HonestMiss, canary.Miss(row))
	}
	return err
}

// driftTexts has excerpts of the calibration text and, since audits begin with them, random tokens.
func (s *source) driftTexts(c model.Config, random *rand.Rand) ([][]int32, error) {
	passage, err := s.codec.Encode(calibrate.DefaultText)
	if err != nil {
		return nil, err
	}
	texts := make([][]int32, driftTexts)
	for i := range texts {
		for at := range min(driftTokens, c.Context) {
			token := random.Int32N(int32(c.Vocab))
			if i%2 == 0 {
				token = passage[(i*len(passage)/driftTexts+at)%len(passage)]
			}
			texts[i] = append(texts[i], token)
		}
	}
	return texts, nil
}

// medianError compares as many rows as want has, each relative to its length.
func medianError(want, got []float32, width int) float64 {
	var errs []float64
	for at := 0; at < len(want); at += width {
		difference, length := 0.0, math.SmallestNonzeroFloat64
		for i, v := range want[at:][:width] {
			miss := float64(got[at+i] - v)
			difference, length = difference+miss*miss, length+float64(v)*float64(v)
		}
		errs = append(errs, math.Sqrt(difference/length))
	}
	slices.Sort(errs)
	return errs[len(errs)/2]
}
