package engine

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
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
	stage    *Stage
	rope     rope
	gating   gating
	sublayer *sublayer
	sinks    []float32 // or nil
	tokens   []token
	groups   []group // by turn, or if there are sessions, by row
	sessions []int   // where each session's groups start, and the last one's end; see planSessions
	turn     []group // those whose turn it is

	queries, keys, values []float32 // the projections, a row for each token
	// placed has the queries with their norm, position and scale: [KV head][row][the heads that share it].
	placed []float32
	wave   wave
	spare  []attentionBuffers
}

// group is a run of one session's rows. In attention, they all attend to the same segments.
type group struct{ first, end int }

// attentionBuffers belong to one worker. The floats have a row for each query vector of a group.
type attentionBuffers struct {
	scores, mixed, peaks, sums []float32
	matrices                   [][]byte // what a chunk reads, in order
}

func (a *attention) init(s *Stage) {
	a.stage, a.rope, a.spare = s, newRope(s.pool.tier, s.config), make([]attentionBuffers, len(s.pool.workers))
	rows := a.groupTokens() * a.sharing()
	for i := range a.spare {
		a.spare[i] = attentionBuffers{
			scores: make([]float32, rows*scoreStride), mixed: make([]float32, rows*s.config.HeadDim),
			peaks: make([]float32, rows), sums: make([]float32, rows),
			matrices: make([][]byte, 0, 4*segmentTokens/PageTokens+kernel.Lookahead),
		}
	}
}

// sharing is how many query heads read each KV head.
func (a *attention) sharing() int { return a.stage.config.Heads / a.stage.config.KVHeads }

func (a *attention) groupTokens() int { return ceilDiv(groupQueries, a.sharing()) }

// oldest is the position of the first token that a row attends to.
func (a *attention) oldest(row int) int { return a.sublayer.oldest(a.tokens[row].position) }

func (m *mixing) oldest(position int) int {
	if m.window == 0 {
		return 0
	}
	return max(position+1-m.window, 0)
}

func (a *attention) firstSegment(g group) int { return a.oldest(g.first) / segmentTokens }

// segments is how many of them a group attends to.
func (a *attention) segments(g group) int {
	return a.tokens[g.first].position/segmentTokens + 1 - a.firstSegment(g)
}

// queryStride is the distance between two heads of the queries, which in gated attention have gates between them.
func queryStride(c *model.Config) int {
	if c.GatedAttention {
		return 2 * c.HeadDim
	}
	return c.HeadDim
}

// sinkWeight is what a query head's sink adds to a softmax's sum, whose largest score is peak.
func (a *attention) sinkWeight(head int, peak float32) float32 {
	if a.sinks == nil {
		return 0
	}
	return float32(math.Exp(float64(a.sinks[head] - peak)))
}

// vectors is how many query vectors a group has for each KV head.
func (a *attention) vectors(g group) int { return (g.end - g.first) * a.sharing() }

// query returns vector i of those that read a KV head, counting from a row.
func (a *attention) query(head, row, i int) []float32 {
	c, sharing := &a.stage.config, a.sharing()
	return a.queries[((row+i/sharing)*c.Heads+head*sharing+i%sharing)*queryStride(c):][:c.HeadDim]
}

func (a *attention) placedFrom(head, row int) []float32 {
	return a.placed[(head*len(a.tokens)+row)*a.sharing()*a.stage.config.HeadDim:]
}

// plan does what is the same in every layer.
func (a *attention) plan(tokens []token) {
	c := &a.stage.config
	a.tokens, a.groups = tokens, a.groups[:0]
	a.rope.plan(tokens)
	a.placed = xslices.Resize(a.placed, len(tokens)*c.Heads*c.HeadDim)

	for first, end := 0, 0; first < len(tokens); first = end {
		limit := min(a.groupTokens(), segmentTokens-tokens[first].position%segmentTokens)
		if c.Window > 0 { // The start of the window must not cross into another segment either.
			oldest := tokens[first].position + 1 - c.Window
			limit = min(limit, (max(oldest, 0)/segmentTokens+1)*segmentTokens-oldest)
		}
		for end < min(first+limit, len(tokens)) && tokens[end].span == tokens[first].span && tokens[end].turn == tokens[first].turn {
			end++
		}
		a.groups = append(a.groups, group{first, end})
	}
	if !a.planSessions() {
		slices.SortStableFunc(a.groups, func(g, h group) int { return tokens[g.first].turn - tokens[h.first].turn })
	}
}

// nextTurn takes the groups of one turn from the front of a list, and reports whether they have guesses to lay.
func (a *attention) nextTurn(groups []group) (rest []group, lays bool) {
	n := 0
	for ; n < len(groups) && a.tokens[groups[n].first].turn == a.tokens[groups[0].first].turn; n++ {
		lays = lays || a.tokens[groups[n].first].guesses != nil
	}
	a.turn = groups[:n]
	return groups[n:], lays
}

// compute caches the keys and values, and replaces each query by what it attends to.
func (a *attention) compute(s *sublayer, projected [][]float32) []float32 {
	a.use(s)
	a.queries, a.keys, a.values = projected[0], projected[1], projected[2]
	if len(a.sessions) > 0 {
		a.planWave(a.groups)
		a.stage.pool.run((*bySession)(a), a.stage.config.KVHeads*(len(a.sessions)-1))
	} else {
		a.byTurn()
	}
	if a.stage.config.GatedAttention {
		return a.gating.forward(a.stage, a.queries)
	}
	return a.queries
}

func (a *attention) byTurn() {
	pool, heads := a.stage.pool, a.stage.config.KVHeads
	pool.run((*placing)(a), heads*ceilDiv(len(a.tokens), PageTokens))
	for later, lays := a.groups, false; len(later) > 0; {
		if later, lays = a.nextTurn(later); lays {
			pool.run((*laying)(a), heads)
		}
		for groups := a.turn; len(groups) > 0; {
			groups = a.planWave(groups)
			pool.run(a, a.chunks())
			pool.run((*merging)(a), heads*len(a.wave.merges))
		}
	}
}

func (a *attention) use(s *sublayer) { a.sublayer, a.sinks = s, s.parameters[model.Sinks] }

// placing is the job of storing keys and values, and preparing the queries. A chunk is one KV
// head for a page's worth of rows, since neighbouring tokens' keys share cache lines.
type placing attention

func (p *placing) run(chunk, _ int) {
	runs := ceilDiv(len(p.tokens), PageTokens)
	first := chunk % runs * PageTokens
	(*attention)(p).placeRows(chunk/runs, first, min(first+PageTokens, len(p.tokens)))
}

func (a *attention) placeRows(head, first, end int) {
	s, queryNorm, keyNorm := a.stage, a.sublayer.in.projections[0].headNorm, a.sublayer.in.projections[1].headNorm
	dim, scale := s.config.HeadDim, s.config.AttentionScale()
	for row := first; row < end; row++ {
		t, at := &a.tokens[row], (row*s.config.KVHeads+head)*dim
		a.place(a.keys[at:][:dim], row, keyNorm)
		if t.guesses == nil || t.slot == tree.Trunk {
			a.store(t, t.position, head, a.keys[at:], a.values[at:])
		} else {
			key, value := a.saved(t.guesses, t.slot, head)
			copy(key, a.keys[at:])
			copy(value, a.values[at:])
		}
		for i := range a.sharing() {
			query := a.query(head, row, i)
			a.place(query, row, queryNorm)
			s.pool.tier.Scale(a.placedFrom(head, row)[i*dim:], query, scale)
		}
	}
}

// store puts one KV head's key and value at a position of a token's cache.
func (a *attention) store(t *token, position, head int, key, value []float32) {
	layout, layer, page := &a.stage.layout, a.sublayer.cached, t.tables[a.sublayer.pages].pages[position/PageTokens]
	keys, values := layout.keys(layout.keyMemory(page, layer, head)), layout.values(layout.valueMemory(page, layer, head))
	a.stage.pool.tier.StoreRow(&keys, position%PageTokens, key)
	a.stage.pool.tier.StoreColumn(&values, position%PageTokens, value)
}

// place gives one head of a query or key its norm, if the model has one, and its position.
func (a *attention) place(head []float32, row int, norm []float32) {
	if norm != nil {
		a.stage.pool.tier.Normalise(head, head, a.stage.config.NormEps)
		for i, scale := range norm {
			head[i] *= scale
		}
	}
	if !a.sublayer.noRope {
		a.rope.apply(head, row)
	}
}

func (a *attention) chunks() int { return a.stage.config.KVHeads * len(a.wave.tasks) }

func (a *attention) chunk(chunk int) (head int, t task) {
	return chunk / len(a.wave.tasks), a.wave.tasks[chunk%len(a.wave.tasks)]
}

// seen is how many of a task's tokens come up to one of its rows.
func (a *attention) seen(t task, row int) int {
	return min(a.tokens[row].position+1, (t.start/segmentTokens+1)*segmentTokens) - t.start
}

// appendMatrices lists the memory of a chunk's keys, a page at a time, and then that of its values.
func (a *attention) appendMatrices(matrices [][]byte, chunk int) [][]byte {
	head, t := a.chunk(chunk)
	layout := &a.stage.layout
	pages := a.tokens[t.first].tables[a.sublayer.pages].pages[t.start/PageTokens:][:ceilDiv(a.seen(t, t.end-1), PageTokens)]
	for _, page := range pages {
		matrices = append(matrices, layout.keyMemory(page, a.sublayer.cached, head))
	}
	for _, page := range pages {
		matrices = append(matrices, layout.valueMemory(page, a.sublayer.cached, head))
	}
	return matrices
}

func (a *attention) run(chunk, worker int) {
	tier, b, dim := a.stage.pool.tier, &a.spare[worker], a.stage.config.HeadDim
	head, t := a.chunk(chunk)
	count, sharing, length := a.vectors(t.group), a.sharing(), a.seen(t, t.end-1)
	pages := ceilDiv(length, PageTokens)
	// The list runs on into the following chunks, which this worker is likely to take.
	b.matrices = b.matrices[:0]
	for next := chunk; len(b.matrices) < 2*pages+kernel.Lookahead && next < a.chunks(); next++ {
		b.matrices = a.appendMatrices(b.matrices, next)
	}

	a.score(b.scores, a.placedFrom(head, t.first), count, b.matrices, length)
	for i := range count {
		scores := b.scores[i*scoreStride:][:roundUp(length, kernel.Lanes)]
		for j := range a.oldest(t.first+i/sharing) - t.start {
			scores[j] = float32(math.Inf(-1))
		}
		b.peaks[i], b.sums[i] = tier.SoftmaxPeak(scores, a.seen(t, t.first+i/sharing))
	}
	a.mix(b.mixed, b.scores, count, b.matrices[pages:], length)
	for i := range count {
		if mixed := b.mixed[i*dim:][:dim]; a.segments(t.group) == 1 {
			tier.Scale(a.query(head, t.first, i), mixed, 1/(b.sums[i]+a.sinkWeight(head*sharing+i%sharing, b.peaks[i])))
		} else {
			a.partial(t, head, i).set(tier, t.segment, mixed, b.peaks[i], b.sums[i])
		}
	}
}

// score multiplies count queries by the first length keys, and the rest of their last panel.
func (a *attention) score(scores, queries []float32, count int, matrices [][]byte, length int) {
	keys := a.stage.layout.keys(matrices[0])
	p := kernel.Product{Count: count, Src: queries, SrcStride: keys.Cols(), DstStride: scoreStride}
	for i := range ceilDiv(length, PageTokens) {
		keys.Move(matrices[i])
		if left := length - i*PageTokens; left < PageTokens {
			keys = keys.Slice(0, roundUp(left, kernel.PanelRows))
		}
		p.Dst, p.Next = scores[i*PageTokens:], matrices[i+1:]
		a.stage.pool.tier.Multiply(&keys, &p)
	}
}

// mix sums the first length values, weighted by each of count rows of scores.
func (a *attention) mix(mixed, scores []float32, count int, matrices [][]byte, length int) {
	values := a.stage.layout.values(matrices[0])
	p := kernel.Product{Count: count, SrcStride: scoreStride, Dst: mixed, DstStride: values.Rows()}
	for i := range ceilDiv(length, PageTokens) {
		values.Move(matrices[i])
		if left := length - i*PageTokens; left < PageTokens {
			values = values.Narrow(left)
		}
		p.Src, p.Add, p.Next = scores[i*PageTokens:], i > 0, matrices[i+1:]
		a.stage.pool.tier.Multiply(&values, &p)
	}
}
