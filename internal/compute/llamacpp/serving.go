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
	rows int
	// Attention looks at so many cells, from the first.
	first, cells int
	adapters     [passAdapters]storeID
}

// serving is what a part has for sessions.
type serving struct {
	// caches has each layer's keys and values, with a row for each cell.
	caches                     *tensors
	layersProgram, headProgram *program
	layersShape                shape
	headRows                   int
	attention                  attentionInputs
}

const (
	keysCache, valuesCache = "keys", "values"
	cellsInput, maskInput  = "cells", "mask"
)

func (p *part) startServing() error {
	c, cells := p.config, wholeWindows(p.Placed.Room)
	var caches []gguf.Info
	for layer := p.layers.First; layer < p.layers.End; layer++ {
		for _, name := range []string{keysCache, valuesCache} {
			caches = append(caches, gguf.Info{Name: model.LayerTensor(layer, name), Type: cacheType(p.Shard.Quant), Rows: cells, Cols: c.KVHeads * c.HeadDim})
		}
	}
	if p.caches = allocate(p.backends[0], caches, false); p.caches == nil { // Unused cells must be finite too.
		return errOutOfMemory
	}
	const spareNodes, nodesInLayer = 64, 64 + 64*passAdapters
	p.layersProgram = newProgram(p.backends, spareNodes+nodesInLayer*p.layers.Len())
	p.buildLayers(shape{rows: passRows, cells: cells})
	if err := p.layersProgram.reserve(); err != nil || !p.Placed.Head {
		return err
	}
	p.headProgram = newProgram(p.backends, spareNodes)
	p.buildHead(headRows)
	return p.headProgram.reserve()
}

func (p *part) buildLayers(window shape) {
	b := p.build(p.layersProgram, window.rows)
	b.attend = func(s model.Sublayer, queries, keys, values tensor) tensor {
		return b.attendToCache(window, s, queries, keys, values)
	}
	for i, id := range window.adapters {
		if id != 0 {
			b.adapters = append(b.adapters, appliedAdapter{p.stores[id], b.input(strconv.Itoa(i), gguf.F32, 1, b.rows)})
		}
	}
	x := b.states()
	for layer := p.layers.First; layer < p.layers.End; layer++ {
		x = b.addLayer(layer, x)
	}
	b.output(x)
}

func (b *builder) attendToCache(window shape, s model.Sublayer, queries, keys, values tensor) tensor {
	a, c, cells := b.arena, b.part.config, b.input(cellsInput, typeI64, b.rows, 1)
	// Attention reads the cache, and not these results. Only the graph's order makes it wait for them.
	for _, t := range []tensor{queries, values, keys} {
		ggml.Expand(b.graph, t)
	}
	store := func(name string, x tensor) tensor {
		cache, width := b.part.caches.named[model.LayerTensor(b.layer, name)], c.KVHeads*c.HeadDim
		ggml.Expand(b.graph, ggml.SetRows(a, cache, ggml.View2(a, x, width, b.rows, x.Strides[2], 0), cells))
		return ggml.View3(a, cache, c.HeadDim, window.cells, c.KVHeads, cache.Strides[1], cache.Type.RowBytes(c.HeadDim), window.first*cache.Strides[1])
	}
	mask := b.input(maskInput, gguf.F16, window.cells, b.rows)
	attended := ggml.Attention(a, ggml.Permute(a, queries, 0, 2, 1, 3), store(keysCache, keys), store(valuesCache, values), mask, c.AttentionScale(), 0, 0)
	ggml.AttentionPrecision(attended, precisionF32)
	return ggml.Reshape2(a, attended, c.Heads*c.HeadDim, b.rows)
}

func (p *part) forward(spans []span, states, results []float32) ([]float32, error) {
	a, g := &p.attention, p.layersProgram
	if window := a.plan(spans); window != p.layersShape {
		p.layersShape = window
		p.buildLayers(window)
		if err := g.prepare(); err != nil {
			return nil, err
		}
	}
	for i, id := range p.layersShape.adapters {
		var rows []float32
		for _, s := range spans {
			var has float32
			if s.Adapter == id {
				has = 1
			}
			rows = append(rows, slices.Repeat([]float32{has}, s.Count)...)
		}
		g.write(strconv.Itoa(i), bytesOf(rows))
	}
	g.write(statesInput, bytesOf(states))
	g.write(positionsInput, bytesOf(a.positions))
	g.write(cellsInput, bytesOf(a.cells))
	g.write(maskInput, bytesOf(a.mask))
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
