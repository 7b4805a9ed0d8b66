//go:build llamacpp

package llamacpp

import (
	"errors"
	"slices"

	"github.com/ebitengine/purego"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A part is what the device holds of a stage.
type part struct {
	load
	config   model.Config
	layers   model.Range // counted from the shard's first
	backends []backend
	stores   map[storeID]*tensors
	periods  *tensors // RoPE's

	serving
	training
}

func loadPart(l load) (*part, error) {
	backends, err := startBackends(l.Device, l.Threads)
	if err != nil {
		return nil, err
	}
	p := &part{load: l, config: l.Shard.Config, layers: l.Placed.layers(l.Shard), backends: backends, stores: map[storeID]*tensors{}}
	if err := p.loadPeriods(); err != nil {
		return nil, err
	}
	if l.Shard.Path == "" {
		return p, p.loadWeights(nil)
	}
	if err := l.Shard.file().Read(p.loadWeights); err != nil {
		return nil, err
	}
	return p, p.startServing()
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

// loadWeights makes zeros that learn if there is no file.
func (p *part) loadWeights(file map[string]gguf.Tensor) error {
	infos := p.Placed.weights(p.Shard)
	for i, info := range infos {
		if file != nil {
			infos[i].Type = file[info.Name].Type
		}
	}
	s := allocateWeights(p.backends[0], infos, file == nil)
	if s == nil {
		return errOutOfMemory
	}
	p.stores[0] = s
	for name, t := range s.named {
		if file != nil {
			write(t, file[name].Data)
		}
	}
	return nil
}

func (p *part) describe(layer int) model.Layer { return p.config.Layer(p.Shard.Layers.First + layer) }
