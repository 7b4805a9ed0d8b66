package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// backwardQueries is how many tokens' queries go back together. Each such run needs only the keys up to its own end.
const backwardQueries = 48

// attentionBackward is the job of turning a layer's queries, keys and values into their gradients.
// It computes the attention weights again, since keeping them would take memory in the square of
// the length. A chunk is one KV head of one sequence.
type attentionBackward struct {
	forward   *attention
	sequences []group
	workers   []backwardBuffers

	queries, keys, values, dAttended []float32
	queryNorm, keyNorm               []float32
	// dNorms has, for each chunk, its share of the gradients of the query and key norms. They are
	// added up in order, so that the result does not depend on the threads.
	dNorms []float32
	dSinks []float32 // for each sequence, and then each head
	gating gating
}

// backwardBuffers belong to one worker. Each has a row for each token.
type backwardBuffers struct {
	multiplier
	queries, keys, dQueries, dKeys, dValues []float32
	weights, dWeights, normed               []float32
}

func (a *attentionBackward) plan(forward *attention, lengths []int) {
	a.forward, a.sequences, a.workers = forward, a.sequences[:0], xslices.Resize(a.workers, len(forward.spare))
	first := 0
	for _, n := range lengths {
		if n > 0 {
			a.sequences = append(a.sequences, group{first, first + n})
		}
		first += n
	}
}

func (a *attentionBackward) compute(sub *sublayer, projected [][]float32, attended, dAttended []float32, grads Tensors) {
	s, in := a.forward.stage, sub.in
	a.forward.use(sub)
	if s.config.GatedAttention {
		a.gating.backward(s, projected[0], attended, dAttended)
	}
	a.dSinks = zeroed(a.dSinks, len(a.sequences)*s.config.Heads)
	chunks, dim := s.config.KVHeads*len(a.sequences), s.config.HeadDim
	a.queries, a.keys, a.values, a.dAttended = projected[0], projected[1], projected[2], dAttended
	a.queryNorm, a.keyNorm, a.dNorms = in.projections[0].headNorm, in.projections[1].headNorm, zeroed(a.dNorms, 2*chunks*dim)
	s.pool.run(a, chunks)
	if a.forward.sinks != nil {
		sub.addGradient(grads, model.Sinks, a.dSinks)
	}
	for i, p := range in.projections[:2] {
		if sum, wanted := grads[p.headNormName]; wanted {
			for chunk := range chunks {
				addTo(sum.Values, a.dNorms[(2*chunk+i)*dim:][:dim])
			}
		}
	}
}

func (a *attentionBackward) run(chunk, worker int) {
	c, b := &a.forward.stage.config, &a.workers[worker]
	kvHead, sequence := chunk/len(a.sequences), a.sequences[chunk%len(a.sequences)]
	n, dim, sharing := sequence.end-sequence.first, c.HeadDim, c.Heads/c.KVHeads
	headOf := func(values []float32, heads, head int) Dense {
		return AsRows(values, heads*dim).block(sequence.first, head*dim, n, dim)
	}
	keys, values := headOf(a.keys, c.KVHeads, kvHead), headOf(a.values, c.KVHeads, kvHead)
	b.keys = a.placed(b.keys, keys, sequence.first, a.keyNorm)
	b.dKeys, b.dValues, b.dQueries = zeroed(b.dKeys, n*dim), zeroed(b.dValues, n*dim), xslices.Resize(b.dQueries, n*dim)
	for head := kvHead * sharing; head < (kvHead+1)*sharing; head++ {
		queries := AsRows(a.queries, c.Heads*queryStride(c)).block(sequence.first, head*queryStride(c), n, dim)
		b.queries = a.placed(b.queries, queries, sequence.first, a.queryNorm)
		for first := 0; first < n; first += backwardQueries {
			a.dSinks[chunk%len(a.sequences)*c.Heads+head] += b.attend(a.forward, head, first, min(first+backwardQueries, n), values, headOf(a.dAttended, c.Heads, head))
		}
		a.unplace(b, queries, b.dQueries, sequence.first, a.queryNorm, a.dNorms[2*chunk*dim:])
	}
	a.unplace(b, keys, b.dKeys, sequence.first, a.keyNorm, a.dNorms[(2*chunk+1)*dim:])
	for row := range n {
		copy(values.Row(row), b.dValues[row*dim:])
	}
}

// attend goes back from the results of queries [first, end) of one head. It returns the gradient of the head's sink.
func (b *backwardBuffers) attend(forward *attention, head, first, end int, values, dAttended Dense) (dSink float32) {
	tier, oldest := forward.stage.pool.tier, forward.sublayer.oldest(first)
	rows, keys, dim, stride := end-first, end-oldest, values.Cols, roundUp(end-oldest, kernel.PanelRows)
	part := func(values []float32, first int) Dense { return AsRows(values[first*dim:end*dim], dim) }
	b.weights, b.dWeights = xslices.Resize(b.weights, rows*stride), xslices.Resize(b.dWeights, rows*stride)
	weights, dWeights := AsRows(b.weights, stride).block(0, 0, rows, keys), AsRows(b.dWeights, stride).block(0, 0, rows, keys)
	dAttended, values = dAttended.block(first, 0, rows, dim), values.block(oldest, 0, keys, dim)

	b.multiply(tier, weights, part(b.queries, first), part(b.keys, oldest).T(), false)
	b.multiply(tier, dWeights, dAttended, values.T(), false)
	scale := forward.stage.config.AttentionScale()
	for i := range rows {
		w, dw := weights.Row(i), dWeights.Row(i)
		tier.Scale(w, w, scale)
		for j := range forward.sublayer.oldest(first+i) - oldest {
			w[j] = float32(math.Inf(-1))
		}
		peak, sum := tier.SoftmaxPeak(b.weights[i*stride:][:stride], first+i+1-oldest)
		total := sum + forward.sinkWeight(head, peak)
		tier.Scale(w, w, 1/total)
		if forward.sinks != nil {
			dSink -= (1 - sum/total) * tier.Dot(w, dw)
		}
		tier.SoftmaxBackward(dw, w, scale)
	}
	b.multiply(tier, part(b.dValues, oldest), weights.T(), dAttended, true)
	b.multiply(tier, part(b.dKeys, oldest), dWeights.T(), part(b.queries, first), true)
	b.multiply(tier, part(b.dQueries, first), dWeights, part(b.keys, oldest), false)
	return dSink
}

// placed copies one head's queries or keys to dst, with their norm and position.
func (a *attentionBackward) placed(dst []float32, head Dense, firstRow int, norm []float32) []float32 {
	dst = dst[:0]
	for row := range head.Rows {
		dst = append(dst, head.Row(row)...)
		a.forward.place(dst[row*head.Cols:], firstRow+row, norm)
	}
	return dst
}

// unplace replaces one head's queries or keys by their gradients, given those of the placed ones.
func (a *attentionBackward) unplace(b *backwardBuffers, head Dense, gradients []float32, firstRow int, norm, dNorm []float32) {
	s := a.forward.stage
	b.normed = xslices.Resize(b.normed, head.Cols)
	for row := range head.Rows {
		gradient := gradients[row*head.Cols:][:head.Cols]
		if !a.forward.sublayer.noRope {
			a.forward.rope.undo(gradient, firstRow+row)
		}
		if norm != nil {
			s.pool.tier.Normalise(b.normed, head.Row(row), s.config.NormEps)
			for i, scale := range norm {
				dNorm[i] += gradient[i] * b.normed[i]
				gradient[i] *= scale
			}
			s.pool.tier.NormaliseBackward(gradient, head.Row(row), s.config.NormEps)
		}
		copy(head.Row(row), gradient)
	}
}

func zeroed(s []float32, n int) []float32 {
	s = xslices.Resize(s, n)
	clear(s)
	return s
}
