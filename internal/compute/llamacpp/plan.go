package llamacpp

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

const (
	// Layers come first, but never at the cost of a cache smaller than leastRoom tokens. mostRoom bounds the mask.
	leastRoom = 1 << 13
	mostRoom  = 1 << 17
	// driverBytes is left for what a back end allocates by itself, such as its programs and scratch space.
	driverBytes = 384 << 20
	// Of the memory that the layers and the head leave, half is kept for adapters and training, up to tuningBytes.
	tuningBytes = 2 << 30
)

// A placement is what a device holds of a stage. The Go engine runs the rest.
type placement struct {
	// Layers counts the stage's last layers.
	Layers int
	Head   bool
	// Room is how many tokens the caches can hold together, in whole pages.
	Room int
}

// costs are the bytes that a stage's parts take on a device.
type costs struct {
	layers             int
	layer, head, fixed int64 // head is 0 outside the entry
	leave              int64
	cache              func(placement) int64
}

func costsOf(shard Shard) (costs, error) {
	c, e := shard.Config, shard.Config.Experts
	if c.Recurrent != "" && (c.Sliding != "" || c.DeltaNet.Taps < 2) {
		return costs{}, errors.New("a GPU takes a DeltaNet only with a convolution, and without sliding windows; pass --device cpu")
	}
	inRow := 3*max(c.FFN, e.Used*e.FFN+e.Shared) + (4+2*e.Used)*c.Width + 4*max(c.Heads*c.HeadDim, c.DeltaNet.Channels())
	bytes := costs{
		layers: shard.Layers.Len(), fixed: driverBytes + 4*passRows*int64(inRow),
		cache: func(p placement) int64 { return newLayout(shard, p).bytes() },
	}
	err := shard.file().Read(func(tensors map[string]gguf.Tensor) error {
		sizes := make([]int64, bytes.layers)
		for _, t := range c.ShardTensors(shard.Layers) {
			if t.Layer >= 0 {
				sizes[t.Layer] += tensors[t.Name].Size()
			}
		}
		bytes.layer = slices.Max(sizes)
		if shard.Layers.Entry() {
			bytes.head = 4 * headRows * int64(c.Vocab)
			for _, name := range c.HeadMatrices() {
				bytes.head += tensors[name].Size()
			}
		}
		return nil
	})
	return bytes, err
}

func (c costs) of(p placement) int64 {
	bytes := c.fixed + int64(p.Layers)*c.layer + c.cache(p)
	if p.Head {
		bytes += c.head
	}
	return bytes
}

// place fills free bytes with layers (so many, or if 0 as many as fit), then the head, then up to room tokens of cache.
func (c costs) place(free int64, layers, room int) (placement, error) {
	room = min(room, mostRoom) / engine.PageTokens * engine.PageTokens
	p := placement{Layers: c.layers, Room: min(room, leastRoom)}
	if layers > 0 {
		p.Layers = min(layers, c.layers)
	}
	asked := p
	for p.Layers > 0 && c.of(p) > free {
		p.Layers--
	}
	switch {
	case p.Layers == 0:
		p.Layers = 1
		return p, fmt.Errorf("one layer needs %s, and %s is free; stop other programs that use the GPU, or pass --device cpu", printable.Size(c.of(p)), printable.Size(free))
	case layers > 0 && p.Layers < asked.Layers:
		return p, fmt.Errorf("%d layers need %s, and %s is free; pass --gpu-layers %d, or leave it out", asked.Layers, printable.Size(c.of(asked)), printable.Size(free), p.Layers)
	}
	p.Head = c.head > 0 && p.Layers == c.layers && c.of(p)+c.head <= free
	free -= c.leave + min((free-c.of(p))/2, tuningBytes)
	p.Room += engine.PageTokens * sort.Search(pagesFor(room-p.Room), func(pages int) bool {
		return c.of(placement{p.Layers, p.Head, p.Room + (pages+1)*engine.PageTokens}) > free
	})
	return p, nil
}

// layers counts from the shard's first.
func (p placement) layers(s Shard) model.Range {
	return model.Range{First: s.Layers.Len() - p.Layers, End: s.Layers.Len()}
}

// weights lists the tensors that the device computes with. The norms on the stream are left out: in a shard their scales are 1.
func (p placement) weights(s Shard) (infos []gguf.Info) {
	for _, t := range s.Config.ShardTensors(s.Layers) {
		if p.layers(s).Contains(t.Layer) && t.Role != model.FoldedNorm || p.Head && slices.Contains(s.Config.HeadMatrices(), t.Name) {
			infos = append(infos, t.Info(s.Quant))
		}
	}
	return infos
}
