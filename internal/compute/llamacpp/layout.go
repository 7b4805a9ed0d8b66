package llamacpp

import (
	"math/bits"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A poolKind is a kind of layer whose caches take memory from a pool of their own.
type poolKind int

const (
	// These two have pages of engine.PageTokens cells, each with a token's keys and values.
	fullPool poolKind = iota
	slidingPool
	// This one has snapshots of the recurrent layers.
	statePool
	poolKinds
)

// typicalTokens is the length of session at which the pools run out together.
const typicalTokens = 2048

// The names of a layer's tensors in the pools.
const keysCache, valuesCache, statesCache, tapsCache = "keys", "values", "states", "taps"

// poolOf returns false for a sublayer that remembers nothing.
func poolOf(s model.Sublayer) (poolKind, bool) {
	switch {
	case s.Kind == model.DeltaNet:
		return statePool, true
	case s.Window > 0:
		return slidingPool, true
	}
	return fullPool, s.Kind == model.Attention
}

// A layout divides a placement's room among the pools, which are all allocated at the start.
type layout struct {
	window, room int
	// sizes counts the pages or snapshots that sessions can reserve, and is 0 for a pool that no layer uses.
	sizes   [poolKinds]int
	tensors []gguf.Info
}

func newLayout(s Shard, p placement) layout {
	c := s.Config
	l, layers, kinds := layout{window: c.Window, room: p.Room}, p.layers(s), map[int]poolKind{}
	sessions := max(p.Room/min(typicalTokens, engine.WholePages(c.Context)), 1)
	for layer := layers.First; layer < layers.End; layer++ {
		for _, sublayer := range c.Layer(s.Layers.First + layer) {
			if kind, has := poolOf(sublayer); has {
				kinds[layer], l.sizes[kind] = kind, pagesFor(p.Room)
			}
		}
	}
	if l.sizes[statePool] > 0 {
		l.sizes[statePool] = sessions * mostSnapshots
	}
	if l.sizes[fullPool] > 0 {
		l.sizes[slidingPool] = min(l.sizes[slidingPool], sessions*l.most(slidingPool, c.Context))
	}
	for layer := layers.First; layer < layers.End; layer++ {
		kind := kinds[layer]
		add := func(name string, t gguf.Type, cols int) {
			l.tensors = append(l.tensors, gguf.Info{Name: model.LayerTensor(layer, name), Type: t, Rows: l.rows(kind), Cols: cols})
		}
		if d := c.DeltaNet; kind == statePool {
			add(statesCache, gguf.F32, d.ValueHeads*stateDim(d)*stateDim(d))
			add(tapsCache, gguf.F32, d.Channels()*(d.Taps-1))
		} else {
			add(keysCache, cacheType(s.Quant), c.KVHeads*c.HeadDim)
			add(valuesCache, cacheType(s.Quant), c.KVHeads*c.HeadDim)
		}
	}
	return l
}

func cacheType(quant model.Quant) gguf.Type {
	if quant == model.F32 {
		return gguf.F32
	}
	return gguf.F16
}

// stateDim is the size to which a DeltaNet's heads are padded. ggml's states are square, and GPUs know only a few sizes.
func stateDim(d model.DeltaNetShape) int { return 1 << bits.Len(uint(max(d.KeyDim, d.ValueDim, 32)-1)) }

func pagesFor(tokens int) int { return engine.WholePages(tokens) / engine.PageTokens }

// spare is what a pool has beyond its size. A window lets go of pages only after a pass, and snapshot 0 stays empty, for a session's start.
func spare(kind poolKind) int {
	return [poolKinds]int{slidingPool: pagesFor(passRows), statePool: 1}[kind]
}

// rows counts the cells or snapshots of a pool.
func (l layout) rows(kind poolKind) int {
	switch {
	case l.sizes[kind] == 0:
		return 0
	case kind == statePool:
		return l.sizes[kind] + spare(kind)
	}
	return wholeWindows((l.sizes[kind] + spare(kind)) * engine.PageTokens)
}

// bytes includes the masks.
func (l layout) bytes() int64 {
	bytes := 2 * passRows * int64(l.rows(fullPool)+l.rows(slidingPool))
	for _, t := range l.tensors {
		bytes += t.Size()
	}
	return bytes
}

func (l layout) keepsMarks() bool { return l.window <= engine.MaxMarkedWindow }

// most is the most that a session of so many tokens takes from a pool.
func (l layout) most(kind poolKind, tokens int) int {
	switch {
	case l.sizes[kind] == 0:
		return 0
	case kind == statePool:
		return min(tokens, mostSnapshots)
	case kind == fullPool:
		return pagesFor(tokens)
	}
	pages := pagesFor(l.window-1+engine.RollbackTokens) + 2
	if l.keepsMarks() {
		pages += pagesFor(l.window-1) + 1
	}
	return min(pages, pagesFor(tokens))
}

// charge is the share of the room that a session takes of the pool which it strains most.
func (l layout) charge(tokens int) (charge int) {
	for kind, size := range l.sizes {
		if size > 0 {
			charge = max(charge, (l.most(poolKind(kind), tokens)*l.room+size-1)/size)
		}
	}
	return charge
}

// A pool lists what is unused, in order. The lowest goes first, which keeps the cells that attention covers few.
type pool []int

func (l layout) newPools() (pools [poolKinds]pool) {
	for kind := range poolKinds {
		for i := range l.sizes[kind] + spare(kind) {
			pools[kind] = append(pools[kind], i)
		}
	}
	pools[statePool].take()
	return pools
}

func (p *pool) take() int {
	lowest := (*p)[0]
	*p = (*p)[1:]
	return lowest
}

// giveBack passes over any that is gone.
func (p *pool) giveBack(indices ...int) {
	for _, index := range indices {
		if at, _ := slices.BinarySearch(*p, index); index != gone {
			*p = slices.Insert(*p, at, index)
		}
	}
}
