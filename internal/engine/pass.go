package engine

import "github.com/gimbal/gimbal/internal/kernel"

// passRows is the most tokens that go through the layers together. It bounds the buffers, and is
// a multiple of every tile's height.
const passRows = 288

// token is a row's place in its session.
type token struct {
	pages    [][]byte
	position int
	span     int
}

// pass carries a batch through the layers. It owns the buffers, which grow and are then reused.
type pass struct {
	stage       *Stage
	tokens      []token
	intake      intake
	product     product
	attention   attention
	feedForward feedForward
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
		pages := span.Cache.(*pagedCache).table.pages
		for offset := range span.Count {
			p.tokens = append(p.tokens, token{pages: pages, position: span.Position + offset, span: i})
		}
	}
}

func (p *pass) forward(batch []Span, x []float32) {
	p.place(batch)
	width := p.stage.config.Width
	for first := 0; first < len(p.tokens); first += passRows {
		end := min(first+passRows, len(p.tokens))
		p.attention.plan(p.tokens[first:end])
		for index := range p.stage.weights.layers {
			p.runLayer(index, x[first*width:end*width])
		}
	}
}

func (p *pass) runLayer(index int, x []float32) {
	pool, epsilon := p.stage.pool, p.stage.config.NormEps
	l, a := &p.stage.weights.layers[index], &p.attention

	p.product.compute(pool, p.intake.normalised(pool, x, epsilon, &l.query),
		target{weights: &l.query, dst: a.queries}, target{weights: &l.key, dst: a.keys}, target{weights: &l.value, dst: a.values})
	attended := a.compute(index)
	p.product.compute(pool, p.intake.unchanged(pool, attended, &l.output), target{weights: &l.output, dst: x, add: true})

	hidden := p.feedForward.compute(pool, p.intake.normalised(pool, x, epsilon, &l.gate), l)
	p.product.compute(pool, hidden, target{weights: &l.down, dst: x, add: true})
}

// feedForward is the job of the gate and up products. SwiGLU and quantisation follow while the
// results are still in the worker's cache.
type feedForward struct {
	tier        kernel.Tier
	layer       *layer
	src, hidden activations
	spare       []gateBuffers // for each worker
}

// gateRows is a multiple of every tile's height.
const gateRows = 18

type gateBuffers struct {
	gate, up [gateRows * maxChunkPanels * kernel.PanelRows]float32
}

func (f *feedForward) compute(pool *Pool, src activations, l *layer) activations {
	f.tier, f.layer, f.src = pool.tier, l, src
	f.hidden.resize(src.count, &l.down)
	pool.run(f, l.gate.chunks())
	return f.hidden
}

func (f *feedForward) run(chunk, worker int) {
	gate, up := f.spare[worker].gate[:], f.spare[worker].up[:]
	column := chunk * f.layer.gate.chunkRows()
	width := min(f.layer.gate.chunkRows(), f.hidden.width-column)
	for first := 0; first < f.src.count; first += gateRows {
		src := f.src.slice(first, gateRows)
		f.layer.gate.apply(f.tier, chunk, src, gate, width, false)
		f.layer.up.apply(f.tier, chunk, src, up, width, false)
		for row := range src.count {
			values := gate[row*width:][:width]
			f.tier.SwiGLU(values, up[row*width:])
			f.hidden.set(f.tier, first+row, column, values)
		}
	}
}
