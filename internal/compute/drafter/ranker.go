package drafter

import (
	"context"
	"math/rand/v2"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/optimise"
)

const (
	rankerHidden = 32
	// logProbUnit scales the feature that is the network's log-probability, which is at logProbFeature.
	logProbUnit    = 4
	logProbFeature = 10
	rankerBatch    = 32
	rankerRate     = 0.01
	rankerEpochs   = 5
)

// A ranker scores a candidate by its features, against a score of 0 for all other tokens together. It is a layer of rectified units,
// a row of the features' direct weights, and then the units' weights.
type ranker []float32

const rankerSize = (rankerHidden+1)*featureCount + rankerHidden

// newRanker returns one that believes the network.
func newRanker(random *rand.Rand) ranker {
	r := make(ranker, rankerSize)
	for i := range rankerHidden * featureCount {
		r[i] = float32(random.NormFloat64()) / 5
	}
	direct := r.layer().Row(rankerHidden)
	direct[0], direct[logProbFeature] = 2, logProbUnit
	return r
}

func (r ranker) layer() engine.Dense {
	return engine.AsRows(r[:len(r)-rankerHidden], featureCount)
}

func (r ranker) unitWeights() []float32 { return r[len(r)-rankerHidden:] }

// rank sets scores to the candidates' log-probabilities, and units to the layer's output.
func (r ranker) rank(pool *engine.Pool, scores []float32, units *engine.Dense, features []float32) {
	resize(units, len(scores), rankerHidden+1)
	pool.Multiply(*units, engine.AsRows(features, featureCount), r.layer().T())
	var peak float32
	for i := range scores {
		row := units.Row(i)
		for j, v := range row[:rankerHidden] {
			row[j] = max(v, 0)
		}
		scores[i] = row[rankerHidden] + pool.Tier().Dot(row[:rankerHidden], r.unitWeights())
		peak = max(peak, scores[i])
	}
	sum := exp(-peak)
	for _, score := range scores {
		sum += exp(score - peak)
	}
	total := peak + log(sum)
	for i := range scores {
		scores[i] -= total
	}
}

// A trial is one row's candidates: their features, and the probabilities that the model gave them.
type trial struct{ features, odds []float32 }

// addGradient adds that of a trial's cross-entropy.
func (r ranker) addGradient(pool *engine.Pool, sum ranker, t trial, units *engine.Dense) {
	scores, weights, dWeights := make([]float32, len(t.odds)), r.unitWeights(), sum.unitWeights()
	r.rank(pool, scores, units, t.features)
	for i, score := range scores {
		d, row := exp(score)-t.odds[i], units.Row(i)
		for j, v := range row[:rankerHidden] {
			dWeights[j] += d * v
			row[j] = d * weights[j] * truth(v > 0)
		}
		row[rankerHidden] = d
	}
	pool.MultiplyAdd(sum.layer(), units.T(), engine.AsRows(t.features, featureCount))
}

// fit improves the ranker, until ctx ends.
func (r ranker) fit(ctx context.Context, trials []trial, random *rand.Rand) {
	pool, steps := engine.NewPool(1), rankerEpochs*len(trials)/rankerBatch
	gradient, mean, square := make(ranker, len(r)), make([]float32, len(r)), make([]float32, len(r))
	var units engine.Dense
	for step := 0; step < steps && ctx.Err() == nil; step++ {
		clear(gradient)
		for range rankerBatch {
			r.addGradient(pool, gradient, trials[random.IntN(len(trials))], &units)
		}
		rate := rankerRate * min(float64(step+1)/20, 1-float64(step)/float64(steps))
		optimise.AdamW{Beta1: 0.9, Beta2: 0.99, Decay: 0.01}.Apply(optimise.Step{Number: float64(step + 1), Rate: rate, Scale: 1}, r, gradient, mean, square)
	}
}
