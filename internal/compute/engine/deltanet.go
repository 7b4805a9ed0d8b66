package engine

import (
	"math"
	"unsafe"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// For each token, the gated delta rule takes a head's state S to decay S + u k', where the update u is beta (v - decay S k), and gives S q.
// The engine makes S only at the start of a page, as a snapshot. Within the page it keeps each token's k, u and decay, and reads
// S as the snapshot plus those. So a rollback costs nothing, as with attention, and the work is ordinary products.

const (
	// unitEpsilon is added to the squared length of a query or key.
	unitEpsilon = 1e-6
	// leastWeight is where a token is taken to be forgotten, which keeps slow denormal numbers out of the products.
	leastWeight = 1e-20
)

// recurrentLayout divides a page by layer, and then by key head. Each of those has the convolution's inputs, the keys,
// and for each of its value heads the snapshot, the updates and the decays. All are f32.
type recurrentLayout struct {
	model.DeltaNetShape
	sharing  int // value heads for each key head
	channels int // of one key head: its query, its key and its values

	inputBytes, keyBytes, snapshotBytes, updateBytes int
}

func newRecurrentLayout(d model.DeltaNetShape) recurrentLayout {
	l := recurrentLayout{DeltaNetShape: d, sharing: d.ValueHeads / max(d.KeyHeads, 1)}
	l.channels = 2*d.KeyDim + l.sharing*d.ValueDim
	l.inputBytes = roundUp(4*(d.Taps-1+PageTokens)*l.channels, 64)
	l.keyBytes = kernel.F32.PackedBytes(PageTokens, d.KeyDim)
	l.snapshotBytes, l.updateBytes = kernel.F32.PackedBytes(d.ValueDim, d.KeyDim), kernel.F32.PackedBytes(d.ValueDim, PageTokens)
	return l
}

func (l *recurrentLayout) valueHeadBytes() int { return l.snapshotBytes + l.updateBytes + 4*PageTokens }
func (l *recurrentLayout) keyHeadBytes() int {
	return l.inputBytes + l.keyBytes + l.sharing*l.valueHeadBytes()
}
func (l *recurrentLayout) layerBytes() int { return l.KeyHeads * l.keyHeadBytes() }

// keyHeadPage is one key head's part of a page.
type keyHeadPage struct {
	// inputs has a row for each token, after the last Taps-1 of the page before.
	inputs     []float32
	keys       kernel.Matrix // a row for each token
	valueHeads []byte
}

// valueHeadPage is one value head's part of a page.
type valueHeadPage struct {
	snapshot       kernel.Matrix
	snapshotValues []float32
	updates        kernel.Matrix // a column for each token
	decays         []float32
}

func (l *recurrentLayout) keyHead(page []byte, layer, head int) keyHeadPage {
	page = page[layer*l.layerBytes()+head*l.keyHeadBytes():]
	return keyHeadPage{asFloats(page[:l.inputBytes]), kernel.NewMatrix(kernel.F32, PageTokens, l.KeyDim, page[l.inputBytes:]), page[l.inputBytes+l.keyBytes:]}
}

func (l *recurrentLayout) valueHead(p keyHeadPage, i int) valueHeadPage {
	memory := p.valueHeads[i*l.valueHeadBytes():][:l.valueHeadBytes()]
	return valueHeadPage{
		kernel.NewMatrix(kernel.F32, l.ValueDim, l.KeyDim, memory), asFloats(memory[:l.snapshotBytes]),
		kernel.NewMatrix(kernel.F32, l.ValueDim, PageTokens, memory[l.snapshotBytes:]), asFloats(memory[l.snapshotBytes+l.updateBytes:]),
	}
}

// channelRuns returns where a key head's query, key and values lie among all the channels.
func (l *recurrentLayout) channelRuns(head int) [3]model.Range {
	run := func(start, size int) model.Range {
		return model.Range{First: start + head*size, End: start + (head+1)*size}
	}
	keys := l.KeyHeads * l.KeyDim
	return [3]model.Range{run(0, l.KeyDim), run(keys, l.KeyDim), run(2*keys, l.sharing*l.ValueDim)}
}

func asFloats(memory []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/4)
}

// deltaNet is the job of the gated delta rule. A chunk is one key head for one session.
type deltaNet struct {
	stage    *Stage
	sublayer *sublayer
	tokens   []token
	sessions []group

	qkv, gates, betas, alphas []float32 // the projections, a row for each token
	mixed                     []float32
	spare                     []deltaBuffers
}

// deltaBuffers belong to one worker, and serve a run of tokens within one page.
type deltaBuffers struct {
	convolved, ones []float32 // convolved has a row of channels for each token
	// These have two rows for each token: its key's, and then its query's.
	probes, scores, recalled []float32
	weighted                 [2 * PageTokens]float32
	key, keys                []float32
}

func (d *deltaNet) plan(s *Stage, tokens []token) {
	d.stage, d.tokens, d.sessions, d.spare = s, tokens, d.sessions[:0], xslices.Resize(d.spare, len(s.pool.workers))
	for row, t := range tokens {
		if row == 0 || t.span != tokens[row-1].span {
			d.sessions = append(d.sessions, group{first: row})
		}
		d.sessions[len(d.sessions)-1].end = row + 1
	}
}

// compute leaves the projections as they are.
func (d *deltaNet) compute(s *sublayer, projected [][]float32) []float32 {
	d.sublayer, d.qkv, d.gates, d.betas, d.alphas = s, projected[0], projected[1], projected[2], projected[3]
	d.mixed = xslices.Resize(d.mixed, len(d.gates))
	d.stage.pool.run(d, d.stage.config.DeltaNet.KeyHeads*len(d.sessions))
	return d.mixed
}

func (d *deltaNet) run(chunk, worker int) {
	l, b := &d.stage.layout.recurrent, &d.spare[worker]
	head, session := chunk%l.KeyHeads, d.sessions[chunk/l.KeyHeads]
	for first, end := session.first, 0; first < session.end; first = end {
		t := &d.tokens[first]
		pages, slot := t.tables[recurrentPages].pages[t.position/PageTokens:], t.position%PageTokens
		end = min(first+PageTokens-slot, session.end)
		page := l.keyHead(pages[0], d.sublayer.cached, head)
		if t.position == 0 {
			clear(page.inputs[:(l.Taps-1)*l.channels])
			for i := range l.sharing {
				clear(l.valueHead(page, i).snapshotValues)
			}
		}
		d.convolve(b, page, head, group{first, end}, slot)
		d.score(b, page, end-first, slot)
		for i := range l.sharing {
			d.recur(b, l.valueHead(page, i), head*l.sharing+i, group{first, end}, slot)
		}
		if slot+end-first == PageTokens {
			d.turnPage(b, page, l.keyHead(pages[1], d.sublayer.cached, head))
		}
	}
}

// convolve stores the rows' inputs from a slot on, and leaves the SiLU of their convolution in b.
func (d *deltaNet) convolve(b *deltaBuffers, page keyHeadPage, head int, rows group, slot int) {
	l, taps := &d.stage.layout.recurrent, d.sublayer.parameters[model.DeltaConvolution]
	b.convolved = xslices.Resize(b.convolved, (rows.end-rows.first)*l.channels)
	for len(b.ones) < l.channels {
		b.ones = append(b.ones, 1)
	}
	for i := range rows.end - rows.first {
		inputs, sums, at := page.inputs[(slot+i)*l.channels:], b.convolved[i*l.channels:][:l.channels], 0
		for _, run := range l.channelRuns(head) {
			copy(inputs[(l.Taps-1)*l.channels+at:], d.qkv[(rows.first+i)*l.Channels():][run.First:run.End])
			convolve(sums[at:][:run.Len()], inputs[at:], l.channels, taps[run.First*l.Taps:run.End*l.Taps])
			at += run.Len()
		}
		d.stage.pool.tier.SwiGLU(sums, b.ones)
	}
}

// convolve sets each channel of sums from its row of taps, and from as many rows of inputs.
func convolve(sums, inputs []float32, stride int, taps []float32) {
	count := len(taps) / len(sums)
	clear(sums)
	for tap := range count {
		for channel, input := range inputs[tap*stride:][:len(sums)] {
			sums[channel] += input * taps[channel*count+tap]
		}
	}
}

// score stores the keys of count tokens from a slot on, and multiplies their keys and queries by the page's keys.
func (d *deltaNet) score(b *deltaBuffers, page keyHeadPage, count, slot int) {
	l, tier := &d.stage.layout.recurrent, d.stage.pool.tier
	dim := l.KeyDim
	b.probes, b.scores = xslices.Resize(b.probes, 2*count*dim), xslices.Resize(b.scores, 2*count*PageTokens)
	for i := range count {
		convolved, key, query := b.convolved[i*l.channels:], b.probes[2*i*dim:][:dim], b.probes[(2*i+1)*dim:][:dim]
		placeProbes(tier, query, key, convolved)
		tier.StoreRow(&page.keys, slot+i, key)
	}
	keys := page.keys.Slice(0, roundUp(slot+count, kernel.PanelRows))
	tier.Multiply(&keys, &kernel.Product{Count: 2 * count, Src: b.probes, SrcStride: dim, Dst: b.scores, DstStride: PageTokens})
}

// placeProbes gives a key length 1, and a query length 1/sqrt(its size).
func placeProbes(tier kernel.Tier, query, key, convolved []float32) {
	dim := len(key)
	tier.Normalise(query, convolved[:dim], unitEpsilon/float64(dim))
	tier.Scale(query, query, 1/float32(dim))
	tier.Normalise(key, convolved[dim:2*dim], unitEpsilon/float64(dim))
	tier.Scale(key, key, float32(1/math.Sqrt(float64(dim))))
}

// recur takes the rows through one value head.
func (d *deltaNet) recur(b *deltaBuffers, page valueHeadPage, head int, rows group, firstSlot int) {
	l, tier := &d.stage.layout.recurrent, d.stage.pool.tier
	count, dim, norm := rows.end-rows.first, l.ValueDim, d.sublayer.parameters[model.DeltaNorm]
	b.recalled = xslices.Resize(b.recalled, 2*count*dim)
	tier.Multiply(&page.snapshot, &kernel.Product{Count: 2 * count, Src: b.probes, SrcStride: l.KeyDim, Dst: b.recalled, DstStride: dim})
	for i := range count {
		row, slot := rows.first+i, firstSlot+i
		scores, recalled, at := b.scores[2*i*PageTokens:], b.recalled[2*i*dim:][:2*dim], row*l.ValueHeads+head
		page.decays[slot] = float32(math.Exp(d.sublayer.logDecay(head, d.alphas[at])))
		weight := fade(1, page.decays[slot])
		for j := slot - 1; j >= 0; j-- {
			b.weighted[j], b.weighted[PageTokens+j] = weight*scores[j], weight*scores[PageTokens+j]
			weight = fade(weight, page.decays[j])
		}
		if tier.Scale(recalled, recalled, weight); slot > 0 {
			earlier := page.updates.Narrow(slot)
			tier.Multiply(&earlier, &kernel.Product{Count: 2, Src: b.weighted[:], SrcStride: PageTokens, Dst: recalled, DstStride: dim, Add: true})
		}
		update, result, beta, own := recalled[:dim], recalled[dim:], sigmoid(d.betas[at]), scores[PageTokens+slot]
		for j, value := range b.convolved[i*l.channels+2*l.KeyDim+head%l.sharing*dim:][:dim] {
			update[j] = beta * (value - update[j])
			result[j] += own * update[j]
		}
		tier.StoreColumn(&page.updates, slot, update)
		tier.Normalise(result, result, d.stage.config.NormEps)
		for j, scale := range norm {
			result[j] *= scale
		}
		mixed := d.mixed[at*dim:][:dim]
		copy(mixed, d.gates[at*dim:])
		tier.SwiGLU(mixed, result)
	}
}

// turnPage starts the next page from a full one.
func (d *deltaNet) turnPage(b *deltaBuffers, full, next keyHeadPage) {
	l, tier := &d.stage.layout.recurrent, d.stage.pool.tier
	copy(next.inputs, full.inputs[PageTokens*l.channels:][:(l.Taps-1)*l.channels])
	b.key, b.keys = xslices.Resize(b.key, l.KeyDim), xslices.Resize(b.keys, l.KeyDim*PageTokens)
	for i := range l.sharing {
		from, to, weight := l.valueHead(full, i), l.valueHead(next, i), float32(1)
		for slot := PageTokens - 1; slot >= 0; slot-- {
			full.keys.Row(slot, b.key)
			for j, v := range b.key {
				b.keys[j*PageTokens+slot] = weight * v
			}
			weight = fade(weight, from.decays[slot])
		}
		tier.Scale(to.snapshotValues, from.snapshotValues, weight)
		// A panel of the snapshot is a row-major matrix with a row for each of a key's values.
		for first := 0; first < l.ValueDim; first += kernel.PanelRows {
			updates := from.updates.Slice(first, kernel.PanelRows)
			tier.Multiply(&updates, &kernel.Product{
				Count: l.KeyDim, Src: b.keys, SrcStride: PageTokens, Dst: to.snapshotValues[first*l.KeyDim:], DstStride: kernel.PanelRows, Add: true,
			})
		}
	}
}

func (s *sublayer) logDecay(head int, alpha float32) float64 {
	x := float64(alpha + s.parameters[model.DeltaBias][head])
	return float64(s.parameters[model.DeltaRate][head]) * softplus(x)
}

func fade(weight, decay float32) float32 {
	if faded := float64(weight) * float64(decay); !(faded < leastWeight) {
		return float32(faded)
	}
	return 0
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
func sigmoid(x float32) float32  { return float32(1 / (1 + math.Exp(-float64(x)))) }
