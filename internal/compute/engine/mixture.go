package engine

import (
	"fmt"
	"strings"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// routed is a mixture's router and experts. No adapter changes them.
type routed struct {
	router  site
	experts []expert
}

type expert struct{ in, out site }

func (e *expert) gate() *projection { return &e.in.projections[0] }
func (e *expert) up() *projection   { return &e.in.projections[1] }
func (e *expert) down() *projection { return &e.out.projections[0] }

// unstack gives each expert's part of a tensor a name of its own, such as blk.0.ffn_up_exps.7.weight.
func unstack(t gguf.Tensor, experts int) []gguf.Tensor {
	if experts == 0 {
		return []gguf.Tensor{t}
	}
	parts, dot, size := make([]gguf.Tensor, experts), strings.LastIndex(t.Name, "."), len(t.Data)/experts
	for i := range parts {
		parts[i].Info = gguf.Info{Name: fmt.Sprintf("%s.%d%s", t.Name[:dot], i, t.Name[dot:]), Type: t.Type, Rows: t.Rows / experts, Cols: t.Cols}
		parts[i].Data = t.Data[i*size : (i+1)*size]
	}
	return parts
}

// newRouted returns nil for a sublayer that is no mixture.
func (w *weights) newRouted(described *model.Routed, layer int) *routed {
	if described == nil {
		return nil
	}
	bind := func(described model.Site, infix string) site {
		s := site{Site: described}
		for _, p := range described.Projections {
			matrix, bias := model.LayerTensor(layer, p.Name+infix+".weight"), model.LayerTensor(layer, p.Name+infix+".bias")
			s.projections = append(s.projections, projection{matrix: w.matrices[matrix], outputs: p.Outputs, bias: w.vectors[bias], matrixName: matrix, biasName: bias})
		}
		return s
	}
	r := &routed{router: bind(described.Router, "")}
	for i := range r.router.projections[0].outputs {
		r.experts = append(r.experts, expert{bind(described.In, fmt.Sprint(".", i)), bind(described.Out, fmt.Sprint(".", i))})
	}
	return r
}

// addExperts adds a mixture's chosen experts to the stream x.
func (p *pass) addExperts(r *routed, normed, x []float32) {
	p.mixture.compute(p.stage, &r.router, normed)
	p.mixture.add(p.stage.pool, r.experts, p.local.quantiser.compute(p.stage.pool, normed, r.experts[0].gate().matrix), x)
}

// mixShared returns the input of the shared expert's second site, for the tokens that were routed last.
func (p *pass) mixShared(s *sublayer, projected [][]float32) []float32 {
	if len(projected) == 0 {
		return nil
	}
	hidden, r := p.swiGLU.forward(p.stage.pool, projected), &p.mixture.routing
	for token := 0; r.shape.SharedGate && token < r.tokens(); token++ {
		row := hidden[token*s.out.Inputs:][:s.out.Inputs]
		r.tier.Scale(row, row, r.scoresOf(token)[r.shape.Count])
	}
	return hidden
}

// mixture runs a batch's experts, with each one's weights read once for all the tokens that chose it.
type mixture struct {
	routing
	experts []expert
	// These have a row for each slot. A lone token's input is not copied.
	src, inputs, hidden activations
	results             []float32

	stream []float32
	spare  []gateBuffers // for each worker
	cut    cut           // of one expert's matrix
}

// The jobs, in order.
type (
	gatherInputs mixture
	gateExperts  mixture
	downExperts  mixture
	sumExperts   mixture
)

func (m *mixture) add(pool *Pool, experts []expert, src activations, x []float32) {
	first := &experts[0]
	m.experts, m.src, m.stream, m.spare = experts, src, x, xslices.Resize(m.spare, len(pool.workers))
	if src.count > 1 {
		m.inputs.resize(len(m.slots), first.gate().matrix)
		pool.run((*gatherInputs)(m), len(m.active))
	}
	m.hidden.resize(len(m.slots), first.down().matrix)
	m.results = xslices.Resize(m.results, len(m.slots)*src.width)
	m.cut = evenCut(first.gate().matrix, first.gate().matrix.panels())
	pool.run((*gateExperts)(m), len(m.active)*m.cut.chunks)
	m.cut = evenCut(first.down().matrix, first.down().matrix.panels())
	pool.run((*downExperts)(m), len(m.active)*m.cut.chunks)
	pool.run((*sumExperts)(m), ceilDiv(src.count, rowsPerChunk))
	m.experts, m.src, m.stream = nil, activations{}, nil
}

func (m *gatherInputs) run(chunk, _ int) {
	expert := m.active[chunk]
	for i, s := range m.slotsOf(expert) {
		from, to := m.src.slice(s.token, 1), m.inputs.slice(m.starts[expert]+i, 1)
		if len(from.blocks) > 0 {
			copy(to.blocks, from.blocks[:from.width/kernel.BlockSize])
		} else {
			copy(to.values, from.values[:from.width])
		}
	}
}

func (m *gateExperts) run(chunk, worker int) {
	expert := m.active[chunk/m.cut.chunks]
	first, count := m.starts[expert], len(m.slotsOf(expert))
	f := fusedSwiGLU{
		tier: m.tier, gate: m.experts[expert].gate(), up: m.experts[expert].up(), clamp: clampOf(m.shape),
		src: m.src, hidden: m.hidden.slice(first, count), spare: m.spare, cut: m.cut,
	}
	if m.src.count > 1 {
		f.src = m.inputs.slice(first, count)
	}
	f.run(chunk%m.cut.chunks, worker)
}

func (m *downExperts) run(chunk, _ int) {
	expert, width := m.active[chunk/m.cut.chunks], m.src.width
	first, down := m.starts[expert], m.experts[expert].down().matrix
	column, end := m.cut.outputs(chunk % m.cut.chunks)
	down.apply(m.tier, column, end, m.hidden.slice(first, len(m.slotsOf(expert))), m.results[first*width+column:], width, false)
}

// A token's experts are added in the order of its own choices, so that the batch cannot change its bits.
func (m *sumExperts) run(chunk, _ int) {
	width := m.src.width
	for token, end := chunkRange(chunk, m.src.count); token < end; token++ {
		for _, c := range m.choicesOf(token) {
			result := m.results[c.slot*width:][:width]
			if bias := m.experts[c.expert].down().bias; bias != nil {
				addTo(result, bias)
			}
			m.tier.Scale(result, result, c.weight)
			addTo(m.stream[token*width:], result)
		}
	}
}

// A clamp turns SwiGLU into gpt-oss's form of it, unless it is zero: see model.Experts.
type clamp struct{ limit, alpha float32 }

func clampOf(e *model.Experts) clamp { return clamp{float32(e.Limit), float32(e.Alpha)} }

// apply replaces gate and up by the values whose plain SwiGLU is their clamped one.
func (c clamp) apply(gate, up []float32) {
	if c.limit == 0 {
		return
	}
	inverse := 1 / c.alpha
	for i, g := range gate {
		gate[i], up[i] = min(g, c.limit)*c.alpha, (max(min(up[i], c.limit), -c.limit)+1)*inverse
	}
}

// backward takes the gradients of what apply made of gate and up, and replaces them by those of gate and up.
func (c clamp) backward(gate, up, dGate, dUp []float32) {
	for i := 0; c.limit != 0 && i < len(gate); i++ {
		if dGate[i] *= c.alpha; gate[i] > c.limit {
			dGate[i] = 0
		}
		if dUp[i] /= c.alpha; max(up[i], -up[i]) > c.limit {
			dUp[i] = 0
		}
	}
}
