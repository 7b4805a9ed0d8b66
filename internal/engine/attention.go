package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/kernel"
)

// groupQueries is about how many query vectors share one reading of a head's keys and values.
const groupQueries = 24

// attention is the job of attending. A chunk is one KV head for one group of tokens.
type attention struct {
	stage  *Stage
	rope   rope
	layer  int
	tokens []token
	groups []group

	queries, keys, values []float32 // the projections, a row for each token
	spare                 []attentionBuffers
}

// group is a run of one session's rows.
type group struct{ first, end int }

// attentionBuffers belong to one worker. Each has a row for each query vector of a group.
type attentionBuffers struct {
	vectors, scores, sums []float32
}

func (a *attention) init(s *Stage) {
	a.stage, a.rope, a.spare = s, newRope(s.config), make([]attentionBuffers, len(s.pool.workers))
}

// plan does what is the same in every layer.
func (a *attention) plan(tokens []token) {
	c := &a.stage.config
	a.tokens, a.groups = tokens, a.groups[:0]
	a.rope.plan(tokens)
	a.queries = resized(a.queries, len(tokens)*c.Heads*c.HeadDim)
	a.keys = resized(a.keys, len(tokens)*c.KVHeads*c.HeadDim)
	a.values = resized(a.values, len(a.keys))

	limit := ceilDiv(groupQueries, c.Heads/c.KVHeads)
	for first, end := 0, 0; first < len(tokens); first = end {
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
	pool.run((*caching)(a), heads*ceilDiv(len(a.tokens), PageTokens))
	pool.run(a, heads*len(a.groups))
	return a.queries
}

// caching is the job of storing keys and values. A chunk is one KV head for a page's worth of
// rows, since neighbouring tokens' keys share cache lines.
type caching attention

func (c *caching) run(chunk, _ int) {
	a, s := (*attention)(c), c.stage
	runs := ceilDiv(len(a.tokens), PageTokens)
	head, first, dim := chunk/runs, chunk%runs*PageTokens, s.config.HeadDim
	for row := first; row < min(first+PageTokens, len(a.tokens)); row++ {
		t, at := &a.tokens[row], (row*s.config.KVHeads+head)*dim
		page, slot := t.pages[t.position/PageTokens], t.position%PageTokens
		keys, values := s.layout.keys(page, a.layer, head), s.layout.values(page, a.layer, head)
		a.place(a.keys[at:][:dim], row, s.weights.layers[a.layer].keyNorm)
		s.pool.tier.StoreRow(&keys, slot, a.keys[at:])
		s.pool.tier.StoreColumn(&values, slot, a.values[at:])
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
	c, tier, b := &a.stage.config, a.stage.pool.tier, &a.spare[worker]
	head, g := chunk/len(a.groups), a.groups[chunk%len(a.groups)]
	sharing, dim := c.Heads/c.KVHeads, c.HeadDim
	count := (g.end - g.first) * sharing
	query := func(i int) []float32 {
		return a.queries[((g.first+i/sharing)*c.Heads+head*sharing+i%sharing)*dim:][:dim]
	}
	last := &a.tokens[g.end-1]
	pages := last.pages[:last.position/PageTokens+1]
	stride := len(pages) * PageTokens
	b.vectors, b.scores, b.sums = resized(b.vectors, count*dim), resized(b.scores, count*stride), resized(b.sums, count)

	scale := float32(1 / math.Sqrt(float64(dim)))
	for i := range count {
		a.place(query(i), g.first+i/sharing, a.stage.weights.layers[a.layer].queryNorm)
		tier.Scale(b.vectors[i*dim:], query(i), scale)
	}
	a.score(b, pages, head)
	for i := range count {
		b.sums[i] = tier.Softmax(b.scores[i*stride:][:stride], a.tokens[g.first+i/sharing].position+1)
	}
	a.mix(b, pages, head, last.position+1)
	for i := range count {
		tier.Scale(query(i), b.vectors[i*dim:][:dim], 1/b.sums[i])
	}
}

// score multiplies the vectors by every key in the pages. Softmax discards the scores of later or stale ones.
func (a *attention) score(b *attentionBuffers, pages [][]byte, head int) {
	layout := &a.stage.layout
	next := layout.keys(pages[0], a.layer, head)
	p := kernel.Product{Count: len(b.sums), Src: b.vectors, SrcStride: layout.headDim, DstStride: len(pages) * PageTokens, Next: &next}
	for i := range pages {
		keys := next
		if i+1 < len(pages) {
			next = layout.keys(pages[i+1], a.layer, head)
		} else {
			next = layout.values(pages[0], a.layer, head)
		}
		p.Dst = b.scores[i*PageTokens:]
		a.stage.pool.tier.Multiply(&keys, &p)
	}
}

// mix replaces the vectors by sums of the first length values, weighted by the scores.
func (a *attention) mix(b *attentionBuffers, pages [][]byte, head, length int) {
	layout := &a.stage.layout
	next := layout.values(pages[0], a.layer, head)
	p := kernel.Product{Count: len(b.sums), SrcStride: len(pages) * PageTokens, Dst: b.vectors, DstStride: layout.headDim, Next: &next}
	for i := range pages {
		values := next.Narrow(length - i*PageTokens)
		if i+1 < len(pages) {
			next = layout.values(pages[i+1], a.layer, head)
		} else {
			p.Next = nil
		}
		p.Src, p.Add = b.scores[i*PageTokens:], i > 0
		a.stage.pool.tier.Multiply(&values, &p)
	}
}
