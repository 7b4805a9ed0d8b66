package llamacpp

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// factorNames names an adapter's two tensors for a matrix.
func factorNames(layer int, p model.Projection) (down, up string) {
	return model.LayerTensor(layer, p.Name+".down"), model.LayerTensor(layer, p.Name+".up")
}

// splitAdapter divides an adapter's values, or their gradients, between the Go engine and the device.
func (s *Stage) splitAdapter(rank int, values []float32) (onHost []float32, onDevice []mirror, err error) {
	c, layers := s.config, s.shard.Layers
	if want := engine.AdapterSize(c, layers, rank); rank < 1 || len(values) != want {
		return nil, nil, fmt.Errorf("an adapter of rank %d has %d values at this stage, not %d", rank, want, len(values))
	}
	factors := engine.SplitAdapter(c, layers, rank, values)
	for layer := range layers.Len() {
		for _, site := range c.Layer(layers.First + layer).Sites() {
			for i, p := range site.Projections {
				if down, up := factorNames(layer, p); layer >= s.hostLayers {
					onDevice = append(onDevice,
						mirror{name: down, rows: rank, cols: site.Inputs, values: factors[0].Down.Values[i*rank*site.Inputs:][:rank*site.Inputs]},
						mirror{name: up, rows: p.Outputs, cols: rank, values: factors[0].Ups[i].Values, transposed: true})
				}
			}
			factors = factors[1:]
		}
	}
	return values[:engine.AdapterSize(c, model.Range{First: layers.First, End: layers.First + s.hostLayers}, rank)], onDevice, nil
}

// Adapt puts an adapter on the device, where it stays until neither its result nor a cache refers to it.
func (s *Stage) Adapt(rank int, values []float32) (func() engine.Cache, error) {
	onHost, onDevice, err := s.splitAdapter(rank, values)
	var hostCache func() engine.Cache
	if err == nil && s.hostLayers > 0 {
		hostCache, err = s.host.Adapt(rank, onHost)
	}
	if err != nil {
		return nil, err
	}
	adapter, err := s.worker.newStore(onDevice, false)
	if err != nil {
		runtime.GC() // which cannot tell by itself that unused adapters fill the device
		return nil, err
	}
	runtime.AddCleanup(adapter, s.worker.drop, adapter.id)
	return func() engine.Cache { return s.newCache(adapter, hostCache) }, adapter.put(onDevice)
}

// CannotLearn says why the device cannot train this stage, and is nil if it can.
func (s *Stage) CannotLearn() error {
	if reason := s.cannotLearn.Load(); reason != nil {
		return fmt.Errorf("on %s, %s; run a holder with --device cpu", s.options.Device, *reason)
	}
	return nil
}

// NewTuner returns the learner of an adapter. It first tries the device's gradients, and if they are wrong, no more training is taken.
func (s *Stage) NewTuner(rank int, values, sums []float32) (engine.Learner, error) {
	if err := s.CannotLearn(); err != nil {
		return nil, err
	}
	if err := s.tryGradients(); errors.Is(err, errWrong) {
		s.cannotLearn.Store(new("the gradients are wrong"))
		return nil, err
	} else if err != nil {
		return nil, err
	}
	hostValues, deviceValues, err := s.splitAdapter(rank, values)
	if err != nil {
		return nil, err
	}
	hostSums, deviceSums, err := s.splitAdapter(rank, sums)
	if err != nil {
		return nil, err
	}
	l := &learner{
		worker: s.worker, config: s.config, layers: s.placed.layers(s.shard), head: s.placed.Head,
		hostLayers: s.hostLayers > 0, values: deviceValues, sums: deviceSums,
	}
	if s.host != nil {
		l.host, err = s.host.NewTuner(rank, hostValues, hostSums)
	}
	if err == nil {
		l.adapter, err = s.worker.newStore(deviceValues, true)
	}
	if err == nil {
		l.summed, err = s.worker.newStore(deviceSums, false)
	}
	if err == nil {
		err = l.Reload()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// DropTransposes lets go of those that the Go engine made. The device keeps none.
func (s *Stage) DropTransposes() {
	if s.host != nil {
		s.host.DropTransposes()
	}
}
