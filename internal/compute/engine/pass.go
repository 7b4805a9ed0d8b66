package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
)

// passRows is the most tokens that go through the layers together. It bounds the buffers, and is
// a multiple of every tile's height.
const passRows = 288

// token is a row's place in its session.
type token struct {
	tables   *pageTables
	long     bool // its text passes the switch of RoPE
	position int
	span     int
	adapter  *Adapter // or nil

	// The rest is as in tree.Row, and only for a span with Guesses.
	guesses *Guesses
	slot    uint8
	turn    int
	moves   []tree.Move
}

// pass carries a batch through the layers. It owns the buffers, which grow and are then reused.
type pass struct {
	stage  *Stage
	tokens []token
	local  localProducts

	norm      normaliser
	bias      biasAdder
	lora      lora
	attention attention
	deltaNet  deltaNet
	swiGLU    swiGLU
	fused     fusedSwiGLU
	mixture   mixture

	projected [][]float32  // the outputs of a sublayer's first site
	stream    [1][]float32 // the output of its second
}

func (p *pass) init(s *Stage) {
	p.stage, p.local.stage = s, s
	p.attention.init(s)
	p.fused.spare = make([]gateBuffers, len(s.pool.workers))
}

// place lists the tokens of a batch whose caches are pinned.
func (p *pass) place(batch []Span) {
	p.tokens = p.tokens[:0]
	for i, span := range batch {
		cache := span.Cache.(*pagedCache)
		for offset := range span.Count {
			t := token{tables: cache.tables, long: cache.long, position: span.Position + offset, span: i, adapter: cache.adapter}
			if t.guesses = span.Guesses; t.guesses != nil {
				row := t.guesses.Rows[offset]
				t.guesses.allocate(row, &p.stage.layout)
				t.position, t.slot, t.turn, t.moves = row.Position, row.Slot, row.Turn, row.Moves
			}
			p.tokens = append(p.tokens, t)
		}
	}
}

func (p *pass) forward(batch []Span, x []float32) error {
	p.place(batch)
	width, sublayers := p.stage.config.Width, p.stage.weights.sublayers
	for first := 0; first < len(p.tokens); first += passRows {
		end := min(first+passRows, len(p.tokens))
		p.plan(p.tokens[first:end])
		for i := range sublayers {
			s, from := &sublayers[i], first
			// A last sublayer that has no cache does nothing for a row that nobody reads.
			if unread := min(batch[0].Unread, batch[0].Count); unread > first && i == len(sublayers)-1 && (s.kind == model.SwiGLU || s.kind == model.Mixture) {
				if from = unread; from >= end {
					continue
				}
				p.lora.plan(p.tokens[from:end])
			}
			if err := p.run(s, x[from*width:end*width]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pass) plan(tokens []token) {
	p.attention.plan(tokens)
	p.deltaNet.plan(p.stage, tokens)
	p.lora.plan(tokens)
}

// run adds a sublayer's result to the stream x.
func (p *pass) run(s *sublayer, x []float32) error {
	if s.kind == model.SwiGLU && !s.in.isBlind() && len(p.lora.runs) == 0 {
		p.runFused(s, x)
		return nil
	}
	if err := p.begin(s, x, &p.projected); err != nil {
		return err
	}
	return p.write(s.out, p.mix(s, p.projected), x)
}

// begin does all that comes before mix.
func (p *pass) begin(s *sublayer, x []float32, projected *[][]float32) error {
	if err := p.read(s.in, x, projected); err != nil {
		return err
	}
	if s.routed != nil {
		p.addExperts(s.routed, p.norm.dst, x)
	}
	return nil
}

// mix computes what lies between a sublayer's sites. Attention overwrites the projections.
func (p *pass) mix(s *sublayer, projected [][]float32) []float32 {
	switch s.kind {
	case model.Attention:
		return p.attention.compute(s, projected)
	case model.DeltaNet:
		return p.deltaNet.compute(s, projected)
	case model.SwiGLU:
		return p.swiGLU.forward(p.stage.pool, projected)
	case model.Mixture:
		return p.mixShared(s, projected)
	}
	panic("engine: unknown kind of sublayer")
}

// read takes the normalised stream through a site, into buffers that it resizes.
func (p *pass) read(s *site, x []float32, buffers *[][]float32) error {
	*buffers = xslices.Resize(*buffers, len(s.projections))
	for i, buffer := range *buffers {
		(*buffers)[i] = xslices.Resize(buffer, len(x)/s.Inputs*s.projections[i].outputs)
	}
	return p.project(s, p.norm.compute(p.stage, x), *buffers)
}

// write takes input through a site, and adds the result to the stream.
func (p *pass) write(s *site, input, x []float32) error {
	p.stream[0] = x
	err := p.project(s, input, p.stream[:])
	p.stream[0] = nil
	return err
}

// project applies a site's matrices, biases and adapters.
func (p *pass) project(s *site, input []float32, outputs [][]float32) error {
	if len(s.projections) == 0 {
		return nil
	}
	if err := p.multiply(s, input, outputs); err != nil {
		return err
	}
	for i, output := range outputs {
		p.bias.compute(p.stage.pool, output, s.projections[i].bias)
	}
	p.lora.forward(s.id, input, outputs)
	return nil
}

// runFused gives the same bits as the general path, without storing whole rows of gate and up.
func (p *pass) runFused(s *sublayer, x []float32) {
	pool, down := p.stage.pool, &s.out.projections[0]
	input := p.local.quantiser.compute(pool, p.norm.compute(p.stage, x), s.in.projections[0].matrix)
	p.local.product.compute(pool, p.fused.compute(pool, input, s), target{weights: down.matrix, dst: x, add: true})
	p.bias.compute(pool, x, down.bias)
}
