package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/kernel"
)

const (
	// groupQueries is about how many query vectors share one reading of a head's keys and values.
	groupQueries = 24
	// segmentTokens is how much of a context one chunk attends to. Segments start at fixed positions,
	// so a token's result does not depend on who else is in the batch.
	segmentTokens = 8 * PageTokens
	// scoreStride is not a power of two, so that rows of scores do not compete for cache sets.
	scoreStride = segmentTokens + 2*kernel.Lanes
)

// attention is the job of attending. A chunk is one KV head for one task.
type attention struct {
	stage  *Stage
	rope   rope
	layer  int
	tokens []token
	groups []group

	queries, keys, values []float32 // the projections, a row for each token
	// placed has the queries with their norm, position and scale: [KV head][row][the heads that share it].
	placed []float32
	wave   wave
	spare  []attentionBuffers
}

// group is a run of one session's rows. In attention, they all lie in the same segment.
type group struct{ first, end int }

// attentionBuffers belong to one worker. Each has a row for each query vector of a group.
type attentionBuffers struct {
	scores, mixed, peaks, sums []float32
}

func (a *attention) init(s *Stage) {
	a.stage, a.rope, a.spare = s, newRope(s.config), make([]attentionBuffers, len(s.pool.workers))
	rows := a.groupTokens() * a.sharing()
	for i := range a.spare {
		a.spare[i] = attentionBuffers{
			scores: make([]float32, rows*scoreStride), mixed: make([]float32, rows*s.config.HeadDim),
			peaks: make([]float32, rows), sums: make([]float32, rows),
		}
	}
}

// sharing is how many query heads read each KV head.
func (a *attention) sharing() int { return a.stage.config.Heads / a.stage.config.KVHeads }

func (a *attention) groupTokens() int { return ceilDiv(groupQueries, a.sharing()) }

// segments is how many of them a group attends to.
func (a *attention) segments(g group) int { return a.tokens[g.first].position/segmentTokens + 1 }

// vectors is how many query vectors a group has for each KV head.
func (a *attention) vectors(g group) int { return (g.end - g.first) * a.sharing() }

// query returns vector i of those that read a KV head, counting from a row.
func (a *attention) query(head, row, i int) []float32 {
	c, sharing := &a.stage.config, a.sharing()
	return a.queries[((row+i/sharing)*c.Heads+head*sharing+i%sharing)*c.HeadDim:][:c.HeadDim]
}

func (a *attention) placedFrom(head, row int) []float32 {
	return a.placed[(head*len(a.tokens)+row)*a.sharing()*a.stage.config.HeadDim:]
}

// plan does what is the same in every layer.
func (a *attention) plan(tokens []token) {
	c := &a.stage.config
	a.tokens, a.groups = tokens, a.groups[:0]
	a.rope.plan(tokens)
	a.queries = resized(a.queries, len(tokens)*c.Heads*c.HeadDim)
	a.placed = resized(a.placed, len(a.queries))
	a.keys = resized(a.keys, len(tokens)*c.KVHeads*c.HeadDim)
	a.values = resized(a.values, len(a.keys))

	for first, end := 0, 0; first < len(tokens); first = end {
		limit := min(a.groupTokens(), segmentTokens-tokens[first].position%segmentTokens)
		for end < min(first+limit, len(tokens)) && tokens[end].span == tokens[first].span {
			end++
		}
		a.groups = append(a.groups, group{first, end})
	}
}

// compute caches the keys and values, and replaces each query by what it attends to.
func (a *attention) compute(layer int) []float32 {
	pool, heads := a.stage.pool, a.stage.config.KVHeads
	a.layer = layer
	pool.run((*placing)(a), heads*ceilDiv(len(a.tokens), PageTokens))
	for groups := a.groups; len(groups) > 0; {
		groups = a.planWave(groups)
		pool.run(a, heads*len(a.wave.tasks))
		pool.run((*merging)(a), heads*len(a.wave.merges))
	}
	return a.queries
}

// placing is the job of storing keys and values, and preparing the queries. A chunk is one KV
// head for a page's worth of rows, since neighbouring tokens' keys share cache lines.
type placing attention

func (p *placing) run(chunk, _ int) {
	a, s := (*attention)(p), p.stage
	runs, l := ceilDiv(len(a.tokens), PageTokens), &s.weights.layers[a.layer]
	head, first, dim := chunk/runs, chunk%runs*PageTokens, s.config.HeadDim
	scale := float32(1 / math.Sqrt(float64(dim)))
	for row := first; row < min(first+PageTokens, len(a.tokens)); row++ {
		t, at := &a.tokens[row], (row*s.config.KVHeads+head)*dim
		page, slot := t.pages[t.position/PageTokens], t.position%PageTokens
		keys, values := s.layout.keys(page, a.layer, head), s.layout.values(page, a.layer, head)
		a.place(a.keys[at:][:dim], row, l.keyNorm)
		s.pool.tier.StoreRow(&keys, slot, a.keys[at:])
		s.pool.tier.StoreColumn(&values, slot, a.values[at:])
		for i := range a.sharing() {
			query := a.query(head, row, i)
			a.place(query, row, l.queryNorm)
			s.pool.tier.Scale(a.placedFrom(head, row)[i*dim:], query, scale)
		}
	}
}

// place gives one head of a query or key its norm, if the model has one, and its position.
func (a *attention) place(head []float32, row int, norm []float32) {
	if norm != nil {
		a.stage.pool.tier.Normalise(head, head, a.stage.config.NormEps)
		for i, scale := range norm {
			head[i] *= scale
		}
	}
	a.rope.apply(head, row)
}

func (a *attention) run(chunk, worker int) {
	tier, b, dim := a.stage.pool.tier, &a.spare[worker], a.stage.config.HeadDim
	head, t := chunk/len(a.wave.tasks), a.wave.tasks[chunk%len(a.wave.tasks)]
	start, count, sharing := t.segment*segmentTokens, a.vectors(t.group), a.sharing()
	seenBy := func(row int) int { return min(a.tokens[row].position+1-start, segmentTokens) }
	length := seenBy(t.end - 1)
	pages := a.tokens[t.first].pages[start/PageTokens:][:ceilDiv(length, PageTokens)]

	a.score(b.scores, a.placedFrom(head, t.first), count, pages, head, length)
	for i := range count {
		scores := b.scores[i*scoreStride:][:roundUp(length, kernel.Lanes)]
		b.peaks[i], b.sums[i] = tier.SoftmaxPeak(scores, seenBy(t.first+i/sharing))
	}
	a.mix(b.mixed, b.scores, count, pages, head, length, a.firstKeys(chunk+1))
	for i := range count {
		if mixed := b.mixed[i*dim:][:dim]; a.segments(t.group) == 1 {
			tier.Scale(a.query(head, t.first, i), mixed, 1/b.sums[i])
		} else {
			a.partial(t, head, i).set(tier, t.segment, mixed, b.peaks[i], b.sums[i])
		}
	}
}

// score multiplies count queries by the first length keys in the pages, and the rest of their last panel.
func (a *attention) score(scores, queries []float32, count int, pages [][]byte, head, length int) {
	layout, tier := &a.stage.layout, a.stage.pool.tier
	keys, at, last := layout.keys(pages[0], a.layer, head), layout.offset(a.layer, head), len(pages)-1
	p := kernel.Product{Count: count, Src: queries, SrcStride: layout.headDim, DstStride: scoreStride}
	for i, page := range pages {
		keys.Move(page[at:])
		if i < last {
			p.Next = pages[i+1][at:]
		} else {
			keys, p.Next = keys.Slice(0, roundUp(length-i*PageTokens, kernel.PanelRows)), pages[0][at+layout.keyBytes:]
		}
		p.Dst = scores[i*PageTokens:]
		tier.Multiply(&keys, &p)
	}
}

// mix sums the first length values in the pages, weighted by each of count rows of scores. It ends by fetching next.
func (a *attention) mix(mixed, scores []float32, count int, pages [][]byte, head, length int, next []byte) {
	layout, tier := &a.stage.layout, a.stage.pool.tier
	values, at, last := layout.values(pages[0], a.layer, head), layout.offset(a.layer, head)+layout.keyBytes, len(pages)-1
	p := kernel.Product{Count: count, SrcStride: scoreStride, Dst: mixed, DstStride: layout.headDim}
	for i, page := range pages {
		values.Move(page[at:])
		if i < last {
			p.Next = pages[i+1][at:]
		} else {
			values, p.Next = values.Narrow(length-i*PageTokens), next
		}
		p.Src, p.Add = scores[i*PageTokens:], i > 0
		tier.Multiply(&values, &p)
	}
}

// firstKeys returns the memory with which a chunk starts, or nil beyond the last chunk.
func (a *attention) firstKeys(chunk int) []byte {
	head, t := chunk/len(a.wave.tasks), &a.wave.tasks[chunk%len(a.wave.tasks)]
	if head == a.stage.config.KVHeads {
		return nil
	}
	return a.tokens[t.first].pages[t.segment*segmentTokens/PageTokens][a.stage.layout.offset(a.layer, head):]
}
