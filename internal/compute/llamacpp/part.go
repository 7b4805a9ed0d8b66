//go:build llamacpp

package llamacpp

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/ebitengine/purego"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A part is what the device holds of a stage.
type part struct {
	config    model.Config
	cacheType gguf.Type
	layers    []layer
	divisors  tensor // of RoPE's frequencies; 0 without scaling
	head      []tensor

	layersProgram, headProgram *program
	attention                  attentionInputs
	positions, cells, mask     tensor // of the present graph
}

type layer struct {
	sublayers model.Layer
	// weights are named as in the shard, less blk.N. One that the model lacks is 0.
	weights map[string]tensor
	// The cache has a row for each cell.
	keys, values tensor
}

func loadPart(l load) (*part, error) {
	backends, err := startBackends(l.Device, l.Threads)
	if err != nil {
		return nil, err
	}
	c, cells := l.Shard.Config, wholeWindows(l.Placed.Room)
	p := &part{config: c, cacheType: cacheType(l.Shard.Quant), layers: make([]layer, l.Placed.Layers)}
	for i := range p.layers {
		p.layers[i].sublayers = c.Layer(l.Shard.Layers.End - len(p.layers) + i)
	}
	err = l.Shard.file().Read(func(tensors map[string]gguf.Tensor) error {
		return p.loadWeights(backends[0], tensors, l.Shard.Layers.Len()-l.Placed.Layers, l.Placed.Head)
	})
	if err != nil {
		return nil, err
	}
	if err := p.allocateCache(backends[0], cells); err != nil {
		return nil, err
	}
	const spareNodes, nodesInLayer = 64, 64
	p.layersProgram, err = newProgram(backends, spareNodes+nodesInLayer*len(p.layers), c.Width, shape{rows: passRows, cells: cells}, p.buildLayers)
	if err == nil && l.Placed.Head {
		p.headProgram, err = newProgram(backends, spareNodes, c.Width, shape{rows: headRows}, p.buildHead)
	}
	return p, err
}

// startBackends returns the named device's back end. The scheduler wants the CPU's last, to hold the inputs.
func startBackends(name string, threads int) (backends []backend, err error) {
	cpu := ggml.DeviceOfKind(CPU)
	for _, d := range slices.Compact([]device{ggml.DeviceNamed(name), cpu}) {
		if d == 0 {
			return nil, errors.New("it has gone; " + driverAdvice)
		}
		started := ggml.Start(d, 0)
		if started == 0 {
			return nil, errors.New("it does not start; " + driverAdvice)
		}
		backends = append(backends, started)
	}
	purego.SyscallN(ggml.Extension(ggml.Registry(cpu), "ggml_backend_set_n_threads"), uintptr(backends[len(backends)-1]), uintptr(max(threads, 1)))
	return backends, nil
}

func (p *part) loadWeights(on backend, tensors map[string]gguf.Tensor, firstLayer int, head bool) error {
	a, contents := newArena(len(tensors)), map[tensor][]byte{}
	add := func(name string) tensor {
		from := tensors[name]
		t := ggml.NewTensor(a, from.Type, from.Cols, from.Rows)
		contents[t] = from.Data
		return t
	}
	names := slices.Sorted(maps.Keys(tensors))
	for i := range p.layers {
		p.layers[i].weights = map[string]tensor{}
		prefix := model.LayerTensor(firstLayer+i, "")
		for _, name := range names {
			if short, ok := strings.CutPrefix(name, prefix); ok {
				p.layers[i].weights[short] = add(name)
			}
		}
	}
	if p.config.RopeScaling != nil {
		p.divisors = add(model.RopeDivisors)
	}
	if head {
		for _, name := range p.config.HeadMatrices() {
			p.head = append(p.head, add(name))
		}
	}
	memory := ggml.Allocate(a, on)
	if memory == 0 {
		return errOutOfMemory
	}
	ggml.SetUsage(memory, usageWeights) // Each operation then runs where its weights are.
	for t, data := range contents {
		write(t, data)
	}
	return nil
}

func (p *part) allocateCache(on backend, cells int) error {
	a, width := newArena(2*len(p.layers)), p.config.KVHeads*p.config.HeadDim
	for i := range p.layers {
		p.layers[i].keys, p.layers[i].values = ggml.NewTensor(a, p.cacheType, width, cells), ggml.NewTensor(a, p.cacheType, width, cells)
	}
	memory := ggml.Allocate(a, on)
	if memory == 0 {
		return errOutOfMemory
	}
	ggml.Fill(memory, 0) // Unused cells must be finite too.
	return nil
}

func (p *part) forward(spans []span, states, results []float32) error {
	a := &p.attention
	if err := p.layersProgram.prepare(a.plan(spans)); err != nil {
		return err
	}
	write(p.positions, bytesOf(a.positions))
	write(p.cells, bytesOf(a.cells))
	write(p.mask, bytesOf(a.mask))
	return p.layersProgram.run(states, results)
}

func (p *part) logits(states, results []float32) error {
	if err := p.headProgram.prepare(shape{rows: len(states) / p.config.Width}); err != nil {
		return err
	}
	return p.headProgram.run(states, results)
}
