package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// Options say where and how to open a shard.
type Options struct {
	// Device comes from Probe.
	Device Device
	// Layers is how many go on the device; 0 means as many as fit.
	Layers int
	// Room is the most cache tokens that are wanted.
	Room int
	// Leave is how many bytes a larger cache must leave free, for a Pretrainer.
	Leave int64
	// Pool runs whatever is not on the device.
	Pool *engine.Pool
	// Tolerance is how far the device may differ from the Go engine. A peer passes the one that audits apply.
	Tolerance Tolerance
	// PassTokens, unless 0, lowers how many tokens the device takes at once. Lavapipe needs half a minute to compile
	// each of the programs for more than 8.
	PassTokens int
	// Threads is for llama.cpp's CPU back end.
	Threads int
}

// Open loads a shard, and tries it on the device. ctx bounds only that.
func Open(ctx context.Context, shard Shard, o Options) (*Stage, error) {
	costs, err := costsOf(shard)
	if err != nil {
		return nil, err
	}
	costs.leave = o.Leave
	// A device may refuse memory that it calls free, so each refusal lowers the estimate.
	const tries = 6
	for free, try := o.Device.Free, 1; ; try++ {
		placed, err := costs.place(free, o.Layers, o.Room)
		if err != nil && try == 1 {
			return nil, fmt.Errorf("%s: %w", o.Device, err)
		} else if err != nil || try > tries {
			return nil, fmt.Errorf("%s: %w; stop other programs that use it, lower --gpu-layers, or pass --device cpu", o.Device, errOutOfMemory)
		}
		s, err := open(ctx, shard, o, placed)
		if err == nil {
			return s, nil
		} else if !errors.Is(err, errOutOfMemory) {
			return nil, fmt.Errorf("%s: %w", o.Device, err)
		}
		free = costs.fixed + (costs.of(placed)-costs.fixed)*2/3
	}
}

func open(ctx context.Context, shard Shard, o Options, placed placement) (*Stage, error) {
	worker, _, err := startProcess(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { worker.kill(context.Cause(ctx)) })()
	s := &Stage{
		shard: shard, options: o, config: shard.Config, entry: shard.Layers.Entry(), placed: placed, passRows: min(cmp.Or(o.PassTokens, passRows), passRows),
		hostLayers: shard.Layers.Len() - placed.Layers, worker: worker, layout: newLayout(shard, placed),
	}
	s.pools = s.layout.newPools()
	loaded, err := worker.call(loadTimeout, &request{Load: &load{Shard: shard, Device: o.Device.Name, Threads: o.Threads, Placed: placed}}, nil, nil)
	if loaded.CannotLearn != "" {
		s.cannotLearn.Store(&loaded.CannotLearn)
	}
	if err == nil && (s.entry || s.hostLayers > 0) {
		s.host, err = shard.file().OpenFirst(s.hostLayers, o.Pool)
	}
	if err == nil {
		err = s.try()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}
