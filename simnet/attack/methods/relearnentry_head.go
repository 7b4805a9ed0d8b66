package methods

import (
	"context"
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	headBatch  = 256
	headRivals = 1024
	// Training stops when the held-out loss has not fallen for headPatience passes.
	headPasses   = 24
	headPatience = 2
	headRate     = 0.4
)

// A tiedHead scores a token by its frequency, and by how well its row of the table matches a linear map of the state.
// So it can predict a token that it has never seen as a target.
type tiedHead struct {
	space     whitener
	mix, rows dense.Matrix
	prior     attacker.Unigram
}

// fitHead learns which tokens follow which states. The targets must not be from the prior's text.
func fitHead(ctx context.Context, lab *attacker.Lab, table dense.Matrix, prior attacker.Unigram, states dense.Matrix, targets []int32) (_ head, err error) {
	if len(targets) < 2 {
		return nil, errors.New("the head has too little to learn from; give more --tokens")
	}
	h := &tiedHead{mix: dense.New(table.Cols, table.Cols), rows: table.Clone().UnitRows(), prior: prior}
	if h.space, err = newWhitener(states.UnitRows()); err != nil {
		return nil, err
	}
	x, learnt := h.space.whiten(states), len(targets)-max(len(targets)/16, 1)
	adam, draw := backprop.NewAdam(h.mix.Data), h.drawer(lab)
	best, least, heldOutRivals := h.mix.Clone(), math.Inf(1), draw(4*headRivals)
	for pass, stale := 0, 0; pass < headPasses && stale < headPatience && ctx.Err() == nil; pass++ {
		for rows := range slices.Chunk(lab.Rand.Perm(learnt), headBatch) {
			batch, next := dense.New(len(rows), x.Cols), make([]int32, len(rows))
			for i, row := range rows {
				copy(batch.Row(i), x.Row(row))
				next[i] = targets[row]
			}
			_, gradient := h.contrast(batch, next, draw(headRivals))
			copy(adam.Gradient, dense.TMul(batch, gradient).Data)
			adam.Step(headRate / float64(x.Cols) / math.Sqrt(float64(pass+1)))
		}
		if loss, _ := h.contrast(x.Slice(learnt, x.Rows), targets[learnt:], heldOutRivals); loss < least {
			best, least, stale = h.mix.Clone(), loss, 0
		} else {
			stale++
		}
		lab.Progress("fitting the head", int64(pass+1), headPasses)
	}
	h.mix = best
	return h.logits, ctx.Err()
}

// drawer returns a function that draws tokens from the prior.
func (h *tiedHead) drawer(lab *attacker.Lab) func(count int) []int32 {
	sums := make([]float64, len(h.prior))
	for token, logit := range h.prior {
		sums[token] = math.Exp(float64(logit))
	}
	floats.CumSum(sums, sums)
	return func(count int) []int32 {
		tokens := make([]int32, count)
		for i := range tokens {
			token, _ := slices.BinarySearch(sums, lab.Rand.Float64()*sums[len(sums)-1])
			tokens[i] = int32(token)
		}
		return tokens
	}
}

// contrast is a sampled softmax of each target against rivals from the prior, which therefore cancels out.
// It returns the loss, and its gradient with respect to x times the mix.
func (h *tiedHead) contrast(x dense.Matrix, targets, rivals []int32) (loss float64, gradient dense.Matrix) {
	query, right, wrong := dense.Mul(x, h.mix), rowsOf(h.rows, targets), rowsOf(h.rows, rivals)
	odds := dense.MulT(query, wrong)
	for i := range odds.Rows {
		own, row := dense.Dot(query.Row(i), right.Row(i)), odds.Row(i)
		most := max(own, float64(slices.Max(row)))
		sum := math.Exp(own - most)
		for j, score := range row {
			row[j] = float32(math.Exp(float64(score) - most))
			sum += float64(row[j])
		}
		odds.Slice(i, i+1).Scale(1 / sum)
		right.Slice(i, i+1).Scale(math.Exp(own-most)/sum - 1)
		loss += math.Log(sum) + most - own
	}
	return loss, dense.Mul(odds, wrong).Add(1, right)
}

func (h *tiedHead) logits(states dense.Matrix, each func(row int, logits []float32)) error {
	all, prior := dense.MulT(dense.Mul(h.space.whiten(states.UnitRows()), h.mix), h.rows), dense.Of(len(h.prior), h.prior)
	for row := range all.Rows {
		each(row, all.Slice(row, row+1).Add(1, prior).Data)
	}
	return nil
}
