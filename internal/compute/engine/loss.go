package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// NoTarget marks a row that Loss leaves out.
const NoTarget = -1

// Loss applies the entry's head to x, and returns the targets' cross-entropy in nats, summed over
// the rows. Unless gradient is nil, it receives that sum's gradient with respect to x, and may be x itself.
func (t *Tape) Loss(x []float32, targets []int32, gradient []float32, grads Tensors) (loss float64, err error) {
	s, width := t.stage, t.stage.config.Width
	err = t.use(grads, func() error {
		if err := errors.Join(s.checkEntry(x, len(targets)), s.checkTokens(targets, NoTarget)); err != nil {
			return err
		}
		if gradient != nil && len(gradient) != len(x) {
			return fmt.Errorf("the gradient has room for %d values, but the states have %d", len(gradient), len(x))
		}
		s.headMu.Lock()
		defer s.headMu.Unlock()
		for first := 0; first < len(targets); first += passRows {
			end := min(first+passRows, len(targets))
			t.loss.logits = xslices.Resize(t.loss.logits, (end-first)*s.config.Vocab)
			s.applyHead(x[first*width:end*width], t.loss.logits)
			loss += t.loss.compute(s.pool, targets[first:end])
			if gradient != nil {
				t.backwardHead(x[first*width:end*width], grads)
				copy(gradient[first*width:], t.dNormed)
			}
		}
		return nil
	})
	return loss, err
}

// backwardHead follows applyHead, and goes from the logits' gradient to that of x, which it leaves in t.dNormed.
func (t *Tape) backwardHead(x []float32, grads Tensors) {
	h, sites, gradient := &t.stage.head, t.stage.weights.head, t.loss.logits
	t.dNormed, t.dMixed = xslices.Resize(t.dNormed, len(x)), xslices.Resize(t.dMixed, len(x))
	back := func(s *site, input, dInput []float32) {
		t.addGradients(s, func() []float32 { return input }, [][]float32{gradient}, grads)
		h.local.multiplyTransposed(s, dInput, [][]float32{gradient})
		gradient = dInput
	}
	if t.stage.config.TiedHead {
		back(&sites[1], h.mixed, t.dMixed)
	}
	back(&sites[0], h.norm.dst, t.dNormed)
	t.backwardNorm(x)
}

// EmbedBackward takes the gradient of what Stage.Embed made of the tokens.
func (t *Tape) EmbedBackward(tokens []int32, gradient []float32, grads Tensors) error {
	s := t.stage
	return t.use(grads, func() error {
		if err := errors.Join(s.checkEntry(gradient, len(tokens)), s.checkTokens(tokens, 0)); err != nil {
			return err
		}
		if sum, wanted := grads[model.Embedding]; wanted {
			for i, token := range tokens {
				addTo(sum.Row(int(token)), gradient[i*sum.Cols:][:sum.Cols])
			}
		}
		return nil
	})
}

// crossEntropy is the job of replacing logits by their gradients. A chunk is a row.
type crossEntropy struct {
	tier    kernel.Tier
	logits  []float32
	targets []int32
	losses  []float64
	spare   [][]float32 // a row for each worker, padded for Softmax
}

func (c *crossEntropy) compute(pool *Pool, targets []int32) (sum float64) {
	c.tier, c.targets, c.losses, c.spare = pool.tier, targets, xslices.Resize(c.losses, len(targets)), xslices.Resize(c.spare, len(pool.workers))
	pool.run(c, len(targets))
	for _, loss := range c.losses {
		sum += loss
	}
	return sum
}

func (c *crossEntropy) run(row, worker int) {
	vocab := len(c.logits) / len(c.targets)
	logits, target := c.logits[row*vocab:][:vocab], c.targets[row]
	if c.losses[row] = 0; target == NoTarget {
		clear(logits)
		return
	}
	c.spare[worker] = xslices.Resize(c.spare[worker], roundUp(vocab, kernel.Lanes))
	weights := c.spare[worker]
	copy(weights, logits)
	sum := c.tier.Softmax(weights, vocab)
	if weights[target] > 0 {
		c.losses[row] = math.Log(float64(sum) / float64(weights[target]))
	} else { // too unlikely for Softmax, which weighs each logit against the largest
		c.losses[row] = math.Log(float64(sum)) + float64(slices.Max(logits)-logits[target])
	}
	c.tier.Scale(logits, weights[:vocab], 1/sum)
	logits[target]--
}
