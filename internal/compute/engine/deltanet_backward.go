package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// deltaNetBackward is the job of turning a DeltaNet's projections into their gradients. A chunk is one key head, which has
// parameters of its own. It runs each sequence forwards again, a page of tokens at a time, and then goes back through the pages.
type deltaNetBackward struct {
	stage     *Stage
	sublayer  *sublayer
	sequences []group
	workers   []deltaBackwardBuffers

	qkv, gates, betas, alphas, dMixed []float32
	// The parameters' gradients. dNorms has each chunk's share, so that their sum does not depend on the threads.
	dTaps, dBiases, dRates, dNorms []float32
}

// deltaBackwardBuffers belong to one worker.
type deltaBackwardBuffers struct {
	multiplier
	tier   kernel.Tier
	memory []float32
	used   int
}

// zeros lends a matrix until used is wound back.
func (b *deltaBackwardBuffers) zeros(rows, cols int) Dense {
	if b.used+rows*cols > len(b.memory) {
		b.memory = make([]float32, 2*(b.used+rows*cols))
	}
	values := b.memory[b.used:][:rows*cols]
	b.used += len(values)
	clear(values)
	return AsRows(values, cols)
}

func (b *deltaBackwardBuffers) addProduct(dst, x, y Dense) { b.multiply(b.tier, dst, x, y, true) }

func (b *deltaBackwardBuffers) product(x, y Dense) Dense {
	dst := b.zeros(x.Rows, y.Cols)
	b.multiply(b.tier, dst, x, y, false)
	return dst
}

// scaled multiplies each row by its own factor.
func (b *deltaBackwardBuffers) scaled(x Dense, factors []float32) Dense {
	dst := b.zeros(x.Rows, x.Cols)
	for r := range x.Rows {
		b.tier.Scale(dst.Row(r), x.Row(r), factors[r])
	}
	return dst
}

func (d *deltaNetBackward) compute(forward *deltaNet, s *sublayer, projected [][]float32, dMixed []float32, grads Tensors) {
	d.stage, d.sublayer, d.sequences, d.workers = forward.stage, s, forward.sessions, xslices.Resize(d.workers, len(forward.spare))
	d.qkv, d.gates, d.betas, d.alphas, d.dMixed = projected[0], projected[1], projected[2], projected[3], dMixed
	l := &d.stage.layout.recurrent
	d.dTaps, d.dNorms = zeroed(d.dTaps, l.Channels()*l.Taps), zeroed(d.dNorms, l.KeyHeads*l.ValueDim)
	d.dBiases, d.dRates = zeroed(d.dBiases, l.ValueHeads), zeroed(d.dRates, l.ValueHeads)
	d.stage.pool.run(d, l.KeyHeads)
	s.addGradient(grads, model.DeltaConvolution, d.dTaps)
	s.addGradient(grads, model.DeltaBias, d.dBiases)
	s.addGradient(grads, model.DeltaRate, d.dRates)
	s.addGradient(grads, model.DeltaNorm, d.dNorms)
}

func (d *deltaNetBackward) run(head, worker int) {
	l, b := &d.stage.layout.recurrent, &d.workers[worker]
	b.tier = d.stage.pool.tier
	for _, sequence := range d.sequences {
		b.used = 0
		n, dim := sequence.end-sequence.first, l.KeyDim
		inputs, sums := d.convolve(b, head, sequence)
		convolved, queries, keys := b.zeros(n, l.channels), b.zeros(n, dim), b.zeros(n, dim)
		for i, sum := range sums.Values {
			convolved.Values[i] = sum * sigmoid(sum)
		}
		for row := range n {
			placeProbes(b.tier, queries.Row(row), keys.Row(row), convolved.Row(row))
		}
		dConvolved := b.zeros(n, l.channels)
		for i := range l.sharing {
			at := 2*dim + i*l.ValueDim
			d.recur(b, head*l.sharing+i, sequence.first, deltaRows{queries, keys, convolved.block(0, at, n, l.ValueDim)},
				deltaRows{dConvolved.block(0, 0, n, dim), dConvolved.block(0, dim, n, dim), dConvolved.block(0, at, n, l.ValueDim)})
		}
		for row := range n {
			for i, length := range [2]float64{float64(dim), math.Sqrt(float64(dim))} {
				gradient := dConvolved.Row(row)[i*dim:][:dim]
				b.tier.Scale(gradient, gradient, float32(1/length))
				b.tier.NormaliseBackward(gradient, convolved.Row(row)[i*dim:][:dim], unitEpsilon/float64(dim))
			}
		}
		for i, sum := range sums.Values {
			open := sigmoid(sum)
			dConvolved.Values[i] *= open * (1 + sum*(1-open))
		}
		d.unconvolve(head, sequence, inputs, dConvolved)
	}
}

// convolve returns a key head's inputs, after Taps-1 rows of zeros, and their convolution.
func (d *deltaNetBackward) convolve(b *deltaBackwardBuffers, head int, sequence group) (inputs, sums Dense) {
	l, taps, n := &d.stage.layout.recurrent, d.sublayer.parameters[model.DeltaConvolution], sequence.end-sequence.first
	inputs, sums = b.zeros(l.Taps-1+n, l.channels), b.zeros(n, l.channels)
	for row := range n {
		at := 0
		for _, run := range l.channelRuns(head) {
			copy(inputs.Row(l.Taps - 1 + row)[at:], d.qkv[(sequence.first+row)*l.Channels():][run.First:run.End])
			convolve(sums.Row(row)[at:][:run.Len()], inputs.Values[row*l.channels+at:], l.channels, taps[run.First*l.Taps:run.End*l.Taps])
			at += run.Len()
		}
	}
	return inputs, sums
}

// unconvolve replaces a key head's projections by their gradients.
func (d *deltaNetBackward) unconvolve(head int, sequence group, inputs, dSums Dense) {
	l, taps := &d.stage.layout.recurrent, d.sublayer.parameters[model.DeltaConvolution]
	for row := range dSums.Rows {
		input, at := inputs.Row(l.Taps-1+row), 0
		for _, run := range l.channelRuns(head) {
			gradients := d.qkv[(sequence.first+row)*l.Channels():][run.First:run.End]
			clear(gradients)
			for later := range min(l.Taps, dSums.Rows-row) {
				for i, dSum := range dSums.Row(row + later)[at:][:run.Len()] {
					tap := (run.First+i+1)*l.Taps - 1 - later
					gradients[i] += dSum * taps[tap]
					d.dTaps[tap] += dSum * input[at+i]
				}
			}
			at += run.Len()
		}
	}
}

// deltaRows has one value head's queries, keys and values, or their gradients, with a row for each token.
type deltaRows struct{ queries, keys, values Dense }

func (r deltaRows) page(first int) deltaRows {
	cut := func(d Dense) Dense { return d.block(first, 0, min(PageTokens, d.Rows-first), d.Cols) }
	return deltaRows{cut(r.queries), cut(r.keys), cut(r.values)}
}

// recur adds to one value head's gradients, and replaces its gates, betas and alphas by theirs.
func (d *deltaNetBackward) recur(b *deltaBackwardBuffers, head, firstRow int, rows, gradients deltaRows) {
	l, n := &d.stage.layout.recurrent, rows.keys.Rows
	pages, size := ceilDiv(n, PageTokens), l.ValueDim*l.KeyDim
	before, snapshots, dSnapshot := b.used, b.zeros(pages, size), b.zeros(l.ValueDim, l.KeyDim)
	inPage := b.used
	replay := func(page int) deltaPage {
		b.used = inPage
		return d.replay(b, head, firstRow+page*PageTokens, rows.page(page*PageTokens), AsRows(snapshots.Row(page), l.KeyDim))
	}
	for page := range pages - 1 {
		p, next := replay(page), AsRows(snapshots.Row(page+1), l.KeyDim)
		b.tier.Scale(next.Values, p.snapshot.Values, p.kept[PageTokens-1])
		b.addProduct(next, p.updates.T(), b.scaled(p.keys, p.weights.Row(PageTokens-1)))
	}
	for page := pages - 1; page >= 0; page-- {
		p, row := replay(page), firstRow+page*PageTokens
		dResults := d.ungate(b, head, row, p)
		dBetas, dLogDecays := p.backward(b, dResults, dSnapshot, gradients.page(page*PageTokens))
		for t, beta := range p.betas {
			at := (row+t)*l.ValueHeads + head
			x := d.alphas[at] + d.sublayer.parameters[model.DeltaBias][head]
			d.betas[at], d.alphas[at] = dBetas[t]*beta*(1-beta), dLogDecays[t]*d.sublayer.parameters[model.DeltaRate][head]*sigmoid(x)
			d.dBiases[head] += d.alphas[at]
			d.dRates[head] += dLogDecays[t] * float32(softplus(float64(x)))
		}
	}
	b.used = before
}

// deltaPage is what a page of tokens computes in one value head.
type deltaPage struct {
	deltaRows
	snapshot Dense
	// kept is the weight of the snapshot in each token's state, and weights has that of each token up to it.
	betas, kept []float32
	weights     Dense
	// For the keys and for the queries: their products with the snapshot, and their weighted products with the keys up to their own.
	keysRecall, queriesRecall, keyScores, queryScores Dense
	// errors is each value less what the state held for its key, and updates is beta times that.
	errors, updates Dense
}

func (d *deltaNetBackward) replay(b *deltaBackwardBuffers, head, firstRow int, rows deltaRows, snapshot Dense) deltaPage {
	n, dim := rows.values.Rows, rows.values.Cols
	p := deltaPage{
		deltaRows: rows, snapshot: snapshot, betas: b.zeros(1, n).Values, kept: b.zeros(1, n).Values, weights: b.zeros(n, n),
		keysRecall: b.product(rows.keys, snapshot.T()), queriesRecall: b.product(rows.queries, snapshot.T()),
		keyScores: b.product(rows.keys, rows.keys.T()), queryScores: b.product(rows.queries, rows.keys.T()),
		errors: b.zeros(n, dim), updates: b.zeros(n, dim),
	}
	kept := float32(1)
	for t := range n {
		at := (firstRow+t)*d.stage.layout.recurrent.ValueHeads + head
		decay, weights := float32(math.Exp(d.sublayer.logDecay(head, d.alphas[at]))), p.weights.Row(t)
		kept = fade(kept, decay)
		p.betas[t], p.kept[t], weights[t] = sigmoid(d.betas[at]), kept, 1
		for j := range t {
			weights[j] = fade(p.weights.Row(t - 1)[j], decay)
		}
		for j, weight := range weights {
			p.keyScores.Row(t)[j] *= weight
			p.queryScores.Row(t)[j] *= weight
		}
		errors := p.errors.Row(t)
		copy(errors, rows.values.Row(t))
		addScaled(errors, p.keysRecall.Row(t), -kept)
		for j, score := range p.keyScores.Row(t)[:t] {
			addScaled(errors, p.updates.Row(j), -score)
		}
		b.tier.Scale(p.updates.Row(t), errors, p.betas[t])
	}
	return p
}

// ungate returns the gradient of what a page's queries read, before its norm and gate.
func (d *deltaNetBackward) ungate(b *deltaBackwardBuffers, head, firstRow int, p deltaPage) Dense {
	l, norm, epsilon := &d.stage.layout.recurrent, d.sublayer.parameters[model.DeltaNorm], d.stage.config.NormEps
	dim, results := l.ValueDim, b.scaled(p.queriesRecall, p.kept)
	b.addProduct(results, p.queryScores, p.updates)
	dResults, normed, dNorm := b.zeros(results.Rows, dim), b.zeros(1, dim).Values, d.dNorms[head/l.sharing*dim:]
	for t := range results.Rows {
		at, gradient := ((firstRow+t)*l.ValueHeads+head)*dim, dResults.Row(t)
		b.tier.Normalise(normed, results.Row(t), epsilon)
		for i, scale := range norm {
			gradient[i] = normed[i] * scale
		}
		b.tier.SwiGLUBackward(d.gates[at:][:dim], gradient, d.dMixed[at:])
		for i, scale := range norm {
			dNorm[i] += gradient[i] * normed[i]
			gradient[i] *= scale
		}
		b.tier.NormaliseBackward(gradient, results.Row(t), epsilon)
	}
	return dResults
}

// backward adds to gradients, and takes dSnapshot from the gradient of the next page's snapshot to that of this one's.
func (p deltaPage) backward(b *deltaBackwardBuffers, dResults, dSnapshot Dense, gradients deltaRows) (dBetas, dLogDecays []float32) {
	n := len(p.betas)
	// dLogKept is the gradient of the sum of the log decays up to each token.
	dBetas, dLogKept, last := b.zeros(1, n).Values, b.zeros(1, n).Values, p.weights.Row(n-1)
	dUpdates := b.scaled(b.product(p.keys, dSnapshot.T()), last)
	b.addProduct(gradients.keys, b.scaled(p.updates, last), dSnapshot)
	dLogKept[n-1] = p.kept[n-1] * b.tier.Dot(p.snapshot.Values, dSnapshot.Values)
	for t := range n - 1 {
		share := b.tier.Dot(p.updates.Row(t), dUpdates.Row(t))
		dLogKept[t], dLogKept[n-1] = -share, dLogKept[n-1]+share
	}
	b.addProduct(dUpdates, p.queryScores.T(), dResults)
	dHeld := b.zeros(n, p.values.Cols) // of what the state held for each key
	for t := n - 1; t >= 0; t-- {
		dBetas[t] = b.tier.Dot(dUpdates.Row(t), p.errors.Row(t))
		b.tier.Scale(dHeld.Row(t), dUpdates.Row(t), -p.betas[t])
		addScaled(gradients.values.Row(t), dHeld.Row(t), -1)
		for j, score := range p.keyScores.Row(t)[:t] {
			addScaled(dUpdates.Row(j), dHeld.Row(t), score)
		}
	}
	dKeyScores, dQueryScores := b.product(dHeld, p.updates.T()), b.product(dResults, p.updates.T())
	for t := range n {
		ofKeys, ofQueries := dKeyScores.Row(t), dQueryScores.Row(t)
		ofKeys[t] = 0
		dLogKept[t] += p.kept[t] * (b.tier.Dot(dHeld.Row(t), p.keysRecall.Row(t)) + b.tier.Dot(dResults.Row(t), p.queriesRecall.Row(t)))
		for j, weight := range p.weights.Row(t) {
			if j < t {
				share := ofKeys[j]*p.keyScores.Row(t)[j] + ofQueries[j]*p.queryScores.Row(t)[j]
				dLogKept[t], dLogKept[j] = dLogKept[t]+share, dLogKept[j]-share
			}
			ofKeys[j], ofQueries[j] = ofKeys[j]*weight, ofQueries[j]*weight
		}
	}
	dHeld, dResults = b.scaled(dHeld, p.kept), b.scaled(dResults, p.kept)
	b.addProduct(gradients.queries, dResults, p.snapshot)
	b.addProduct(gradients.queries, dQueryScores, p.keys)
	b.addProduct(gradients.keys, dHeld, p.snapshot)
	b.addProduct(gradients.keys, dQueryScores.T(), p.queries)
	b.addProduct(gradients.keys, dKeyScores, p.keys)
	b.addProduct(gradients.keys, dKeyScores.T(), p.keys)
	b.tier.Scale(dSnapshot.Values, dSnapshot.Values, p.kept[n-1])
	b.addProduct(dSnapshot, dResults.T(), p.queries)
	b.addProduct(dSnapshot, dHeld.T(), p.keys)
	for t := n - 2; t >= 0; t-- {
		dLogKept[t] += dLogKept[t+1]
	}
	return dBetas, dLogKept
}

func addScaled(dst, src []float32, factor float32) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] += factor * v
	}
}
