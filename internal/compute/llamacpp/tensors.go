//go:build llamacpp

package llamacpp

import "github.com/gimbal/gimbal/internal/model/gguf"

// tensors is the worker's side of a store.
type tensors struct {
	named  map[string]tensor
	arena  arena
	memory buffer
	learns bool
}

// allocate returns zeros, or nil if the device has no room for them.
func allocate(on backend, infos []gguf.Info, learns bool) *tensors {
	s := &tensors{named: map[string]tensor{}, arena: newArena(len(infos)), learns: learns}
	for _, info := range infos {
		s.named[info.Name] = ggml.NewStack(s.arena, info.Type, info.Cols, info.Rows/max(info.Stacked, 1), max(info.Stacked, 1))
		if learns {
			ggml.SetParameter(s.named[info.Name])
		}
	}
	if len(infos) == 0 {
		return s
	}
	if s.memory = ggml.Allocate(s.arena, on); s.memory == 0 {
		ggml.Free(s.arena)
		return nil
	}
	ggml.Fill(s.memory, 0)
	return s
}

// allocateWeights is allocate for tensors that draw to their device the operations that read them.
func allocateWeights(on backend, infos []gguf.Info, learns bool) *tensors {
	s := allocate(on, infos, learns)
	if s != nil && s.memory != 0 {
		ggml.SetUsage(s.memory, usageWeights)
	}
	return s
}

func (p *part) create(c creation) error {
	s := allocateWeights(p.backends[0], c.Tensors, c.Learns)
	if s == nil {
		return errNoRoom
	}
	p.stores[c.Store] = s
	return nil
}

func (p *part) drop(id storeID) {
	s := p.stores[id]
	delete(p.stores, id)
	ggml.Release(s.memory)
	ggml.Free(s.arena)
	for _, other := range p.stores {
		if other.learns {
			return
		}
	}
	p.stopTraining()
}

func (p *part) put(t transfer, values []float32) {
	for _, name := range t.Names {
		to := p.stores[t.Store].named[name]
		write(to, bytesOf(values[:elements(to)]))
		values = values[elements(to):]
	}
}

func (p *part) take(t transfer, values []float32) []float32 {
	for _, name := range t.Names {
		from := p.stores[t.Store].named[name]
		values = appendValues(values, from)
		ggml.Set(from, 0, 0, gguf.F32.RowBytes(elements(from)))
	}
	return values
}
