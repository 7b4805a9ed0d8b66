package attack

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

func (n *network) Compare(ctx context.Context, models ...attacker.Model) ([]attacker.Distance, error) {
	defer n.pauseClocks()()
	windows, err := n.corpus.scoring(ctx)
	if err != nil {
		return nil, err
	}
	intact, vocab := dense.New(n.Lab.Window, n.Lab.Config.Vocab), n.Lab.Config.Vocab
	p, q := make([]float64, vocab), make([]float64, vocab)
	// The intact model comes first, and fills intact.
	models = append([]attacker.Model{n.truth}, models...)
	losses, divergences := make([]float64, len(models)), make([]float64, len(models))
	for w, window := range windows {
		for i, m := range models {
			err := m.Predict(slices.Clone(window), func(position int, logits []float32) {
				if position+1 == len(window) {
					return
				}
				losses[i] += min(-math.Log(softmax(q, logits)[window[position+1]]), worstLoss)
				if i == 0 {
					copy(intact.Row(position), logits)
				} else {
					divergences[i] += jensenShannon(softmax(p, intact.Row(position)), q)
				}
			})
			if err := errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			n.options.Progress("scoring", int64(w*len(models)+i+1), int64(len(windows)*len(models)))
		}
	}
	tokens := float64(len(windows) * (n.Lab.Window - 1))
	n.intact = math.Exp(losses[0] / tokens)
	distances := make([]attacker.Distance, len(models))
	for i := range distances {
		distances[i] = attacker.Distance{Perplexity: math.Exp(losses[i]/tokens) - n.intact, JensenShannon: divergences[i] / tokens}
	}
	return distances[1:], nil
}

func softmax(dst []float64, logits []float32) []float64 {
	var sum float64
	most := float64(slices.Max(logits))
	for i, logit := range logits {
		dst[i] = math.Exp(float64(logit) - most)
		sum += dst[i]
	}
	for i := range dst {
		dst[i] /= sum
	}
	return dst
}

func jensenShannon(p, q []float64) (sum float64) {
	for i := range p {
		mean := (p[i] + q[i]) / 2
		for _, v := range [2]float64{p[i], q[i]} {
			if v > 0 {
				sum += v * math.Log(v/mean) / 2
			}
		}
	}
	return max(sum, 0)
}
