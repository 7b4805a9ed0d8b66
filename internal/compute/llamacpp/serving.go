//go:build llamacpp

package llamacpp

import (
	"slices"
	"strconv"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A shape is all that differs between two graphs of the layers, which are built again only when it changes.
type shape struct {
	rows     int
	extents  [statePool]extent
	adapters [passAdapters]storeID
	groups   [passCounts]group
}

// A group is neighbouring spans of one length, for recurrent layers.
type group struct{ spans, count int }

// serving is what a part has for sessions.
type serving struct {
	layout                     layout
	caches                     *tensors
	layersProgram, headProgram *program
	layersShape                shape
	headRows                   int
	attention                  [statePool]attentionInputs
}

// The names of inputs of which a graph has one for each pool, adapter or group.
const cellsInput, maskInput, rowsInput, fromInput, toInput = "cells", "mask", "rows", "from", "to"

func numbered[T ~int](name string, number T) string { return name + strconv.Itoa(int(number)) }

func (p *part) startServing() error {
	p.layout = newLayout(p.Shard, p.Placed)
	if p.caches = allocate(p.backends[0], p.layout.tensors, false); p.caches == nil { // Unused cells must be finite too.
		return errOutOfMemory
	}
	const spareNodes = 128
	nodesInLayer := 96 + 64*passAdapters + 2*p.config.Experts.Used
	largest := shape{rows: passRows}
	for kind := range statePool {
		largest.extents[kind].cells = p.layout.rows(kind)
	}
	if snapshots := p.layout.sizes[statePool]; snapshots > 0 {
		decoding := min(snapshots/mostSnapshots, passRows/2)
		largest.groups, nodesInLayer = [passCounts]group{{decoding, 1}, {1, passRows - decoding}}, nodesInLayer+64*passCounts
	}
	p.layersProgram = newProgram(p.backends, spareNodes+nodesInLayer*p.layers.Len())
	p.buildLayers(largest)
	if err := p.layersProgram.reserve(); err != nil || !p.Placed.Head {
		return err
	}
	p.headProgram = newProgram(p.backends, spareNodes)
	p.buildHead(headRows)
	return p.headProgram.reserve()
}

func (p *part) buildLayers(of shape) {
	b := p.build(p.layersProgram, of.rows)
	b.shape, b.attend = of, b.attendToCache
	for i, id := range of.adapters {
		if id != 0 {
			b.adapters = append(b.adapters, appliedAdapter{p.stores[id], b.input(numbered(rowsInput, i), gguf.F32, 1, b.rows)})
		}
	}
	x := b.states()
	for layer := p.layers.First; layer < p.layers.End; layer++ {
		x = b.addLayer(layer, x)
	}
	b.output(x)
}

func (b *builder) cache(name string) tensor {
	return b.part.caches.named[model.LayerTensor(b.layer, name)]
}

func (b *builder) attendToCache(s model.Sublayer, queries, keys, values tensor) tensor {
	kind, _ := poolOf(s)
	a, c, seen := b.arena, b.part.config, b.shape.extents[kind]
	// Attention reads the cache, and not these results. Only the graph's order makes it wait for them.
	for _, t := range []tensor{queries, values, keys} {
		ggml.Expand(b.graph, t)
	}
	store := func(cache, x tensor) tensor {
		x = ggml.View2(a, x, c.KVHeads*c.HeadDim, b.rows, x.Strides[2], 0)
		ggml.Expand(b.graph, ggml.SetRows(a, cache, x, b.input(numbered(cellsInput, kind), typeI64, b.rows, 1)))
		return ggml.View3(a, cache, c.HeadDim, seen.cells, c.KVHeads, cache.Strides[1], cache.Type.RowBytes(c.HeadDim), seen.first*cache.Strides[1])
	}
	keys, values = store(b.cache(keysCache), keys), store(b.cache(valuesCache), values)
	mask := b.input(numbered(maskInput, kind), gguf.F16, seen.cells, b.rows)
	attended := ggml.Attention(a, ggml.Permute(a, queries, 0, 2, 1, 3), keys, values, mask, c.AttentionScale(), 0, 0)
	ggml.AttentionPrecision(attended, precisionF32)
	ggml.AttentionSinks(attended, b.weight(model.Sinks))
	return ggml.Reshape2(a, attended, c.Heads*c.HeadDim, b.rows)
}

func (p *part) shapeOf(spans []span) (of shape) {
	for kind, window := range [statePool]int{fullPool: p.config.Context, slidingPool: p.config.Window} {
		if p.layout.sizes[kind] > 0 {
			of.extents[kind] = p.attention[kind].plan(spans, poolKind(kind), window)
		}
	}
	groups := 0
	for i, s := range spans {
		if of.rows += s.Count; s.Adapter != 0 && !slices.Contains(of.adapters[:], s.Adapter) {
			of.adapters[slices.Index(of.adapters[:], 0)] = s.Adapter
		}
		if p.layout.sizes[statePool] > 0 {
			if i == 0 || s.Count != spans[i-1].Count {
				groups++
			}
			of.groups[groups-1] = group{of.groups[groups-1].spans + 1, s.Count}
		}
	}
	return of
}

func (p *part) forward(spans []span, states, results []float32) ([]float32, error) {
	g, of := p.layersProgram, p.shapeOf(spans)
	if of != p.layersShape {
		p.layersShape = of
		p.buildLayers(of)
		if err := g.prepare(); err != nil {
			return nil, err
		}
	}
	g.write(statesInput, bytesOf(states))
	writePositions(g, spans)
	for kind, a := range p.attention {
		g.write(numbered(cellsInput, kind), bytesOf(a.cells))
		g.write(numbered(maskInput, kind), bytesOf(a.mask))
	}
	for i, id := range of.adapters {
		g.write(numbered(rowsInput, i), bytesOf(forRows(spans, func(s span, _ int) (float32, bool) { return 1, s.Adapter == id })))
	}
	for i, group := range of.groups {
		var from, to []int32
		for _, s := range spans[:group.spans] {
			from, to = append(from, int32(s.From)), append(to, int32(s.To))
		}
		g.write(numbered(fromInput, i), bytesOf(from))
		g.write(numbered(toInput, i), bytesOf(to))
		spans = spans[group.spans:]
	}
	return g.run(results)
}

func (p *part) buildHead(rows int) {
	b := p.build(p.headProgram, rows)
	b.output(b.head(b.states()))
}

func (p *part) logits(states, results []float32) ([]float32, error) {
	if rows := len(states) / p.config.Width; rows != p.headRows {
		p.headRows = rows
		p.buildHead(rows)
		if err := p.headProgram.prepare(); err != nil {
			return nil, err
		}
	}
	p.headProgram.write(statesInput, bytesOf(states))
	return p.headProgram.run(results)
}
