package engine

import (
	"github.com/gimbal/gimbal/internal/xslices"
)

// passRows is the most tokens that go through the layers together. It bounds the buffers, and is
// a multiple of every tile's height.
const passRows = 288

// token is a row's place in its session.
type token struct {
	pages    [][]byte
	position int
	span     int
	adapter  *Adapter // or nil
}

// pass carries a batch through the layers. It owns the buffers, which grow and are then reused.
type pass struct {
	stage       *Stage
	tokens      []token
	intake      intake
	product     product
	attention   attention
	feedForward feedForward
	gating      gating
	detour      detour
	// unfused serves a batch with an adapter, which needs whole rows of the feed-forward network.
	unfused record
}

func (p *pass) init(s *Stage) {
	p.stage = s
	p.attention.init(s)
	p.feedForward.spare = make([]gateBuffers, len(s.pool.workers))
}

// place lists the tokens of a batch whose caches are pinned.
func (p *pass) place(batch []Span) {
	p.tokens = p.tokens[:0]
	for i, span := range batch {
		cache := span.Cache.(*pagedCache)
		for offset := range span.Count {
			p.tokens = append(p.tokens, token{pages: cache.table.pages, position: span.Position + offset, span: i, adapter: cache.adapter})
		}
	}
}

func (p *pass) forward(batch []Span, x []float32) {
	p.place(batch)
	width := p.stage.config.Width
	for first := 0; first < len(p.tokens); first += passRows {
		end := min(first+passRows, len(p.tokens))
		p.plan(p.tokens[first:end])
		for index := range p.stage.weights.layers {
			p.runLayer(index, x[first*width:end*width])
		}
	}
}

func (p *pass) plan(tokens []token) {
	p.attention.plan(tokens)
	p.detour.plan(tokens)
}

func (p *pass) runLayer(index int, x []float32) {
	p.project(index, x)
	p.write(index, atOutput, p.attention.compute(index), x)
	if len(p.detour.runs) > 0 {
		p.write(index, atDown, p.widen(index, x, &p.unfused), x)
		return
	}
	pool, l := p.stage.pool, &p.stage.weights.layers[index]
	hidden := p.feedForward.compute(pool, p.intake.normalised(pool, x, p.stage.config.NormEps, &l.gate), l)
	p.product.compute(pool, hidden, target{weights: &l.down, dst: x, add: true})
}

// project gives attention its queries, keys and values.
func (p *pass) project(index int, x []float32) {
	pool, l, a := p.stage.pool, &p.stage.weights.layers[index], &p.attention
	p.product.compute(pool, p.intake.normalised(pool, x, p.stage.config.NormEps, &l.query),
		target{weights: &l.query, dst: a.queries}, target{weights: &l.key, dst: a.keys}, target{weights: &l.value, dst: a.values})
	p.detour.add(index, atQueries, x, a.queries, a.keys, a.values)
}

// widen returns the feed-forward network's hidden rows, and leaves its gate and up in r.
func (p *pass) widen(index int, x []float32, r *record) []float32 {
	pool, c, l := p.stage.pool, &p.stage.config, &p.stage.weights.layers[index]
	r.gate, r.up = xslices.Resize(r.gate, len(x)/c.Width*c.FFN), xslices.Resize(r.up, len(x)/c.Width*c.FFN)
	p.product.compute(pool, p.intake.normalised(pool, x, c.NormEps, &l.gate),
		target{weights: &l.gate, dst: r.gate}, target{weights: &l.up, dst: r.up})
	p.detour.add(index, atGate, x, r.gate, r.up)
	return p.gating.forward(pool, r)
}

// write adds input to the stream, through the matrix at atOutput or atDown.
func (p *pass) write(index, at int, input, x []float32) {
	pool, weights := p.stage.pool, &p.stage.weights.layers[index].output
	if at == atDown {
		weights = &p.stage.weights.layers[index].down
	}
	p.product.compute(pool, p.intake.unchanged(pool, input, weights), target{weights: weights, dst: x, add: true})
	p.detour.add(index, at, input, x)
}

// normalised returns the rows of x, each divided by its root mean square, in the memory of spare.
func (s *Stage) normalised(spare, x []float32) []float32 {
	spare = xslices.Resize(spare, len(x))
	for at := 0; at < len(x); at += s.config.Width {
		s.pool.tier.Normalise(spare[at:], x[at:at+s.config.Width], s.config.NormEps)
	}
	return spare
}
