package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/entry"
)

// The values of Config.Device.
const (
	deviceAuto = "auto"
	deviceCPU  = "cpu"
	deviceGPU  = "gpu"
)

// checkDevice fails before an invite is spent or a shard downloaded.
func (c *Config) checkDevice(ctx context.Context) error {
	switch c.Device = strings.ToLower(strings.TrimSpace(c.Device)); c.Device {
	case "":
		c.Device = deviceCPU
	case deviceAuto, deviceCPU, deviceGPU:
	default:
		return fmt.Errorf("--device %.40q is not known; choose auto, cpu or gpu", c.Device)
	}
	switch {
	case c.GPULayers < 0:
		return errors.New("--gpu-layers must be 1 or more; leave it out for as many as fit")
	case c.GPULayers > 0 && c.Device == deviceCPU:
		return errors.New("--gpu-layers cannot be used with --device cpu")
	case c.Device != deviceGPU:
		return nil
	}
	if _, err := c.findGPU(ctx); err != nil {
		return fmt.Errorf("--device gpu: %w", err)
	}
	return nil
}

func (c *Config) findGPU(ctx context.Context) (llamacpp.Device, error) {
	library, err := llamacpp.Probe(ctx)
	if err != nil {
		return llamacpp.Device{}, err
	}
	for _, device := range library.Devices {
		if device.Name == c.Hooks.GPU {
			return device, nil
		}
	}
	gpu, err := library.BestGPU()
	if err == nil && gpu.Kind == llamacpp.IntegratedGPU && c.Device == deviceAuto {
		err = fmt.Errorf("%s is integrated, and may be the slower; pass --device gpu to use it", gpu)
	}
	return gpu, err
}

func (n *Node) shard(r *revision.Revision) engine.Shard {
	return engine.Shard{Path: n.dir.Path(folder.ShardOf(r)), ShardSpec: r.Manifest.ShardSpec(n.self.Stage)}
}

// openStage also says what the stage computes on. Only an entry has seats.
func (n *Node) openStage(r *revision.Revision, seats *entry.Seats) (_ *stage.Stage, device string, err error) {
	m, number, pool := r.Manifest, n.self.Stage, n.pool
	room, err := stage.CacheTokens(m.ShardSpec(number), n.config.Memory)
	if err != nil {
		return nil, "", err
	}
	if !m.HasWeights() {
		return stage.NewUnmeasured(weightless{}, m.Config, number, room), n.likelyDevice(), nil
	}
	if own := n.shard(r); own.Blind.Len() > 0 {
		own.Products = seats.Products()
		runner, err := own.Open(pool)
		if err != nil {
			return nil, "", err
		}
		return stage.NewUnmeasured(runner, m.Config, number, room), "CPU", nil
	}
	shard := llamacpp.Shard{Path: n.dir.Path(folder.ShardOf(r)), Config: m.Config, Layers: n.self.Held().Layers, Quant: m.Quant}
	device = "CPU"
	if n.config.Device != deviceCPU {
		gpu, err := n.openOnGPU(shard, room, m)
		if err == nil {
			s, err := stage.New(gpu, m.Config, number, room)
			if err == nil {
				s.LimitRoom(gpu.Room())
			}
			return s, gpu.String(), err
		}
		if n.config.Device == deviceGPU || n.ctx.Err() != nil {
			return nil, "", fmt.Errorf("--device %s: %w", n.config.Device, err)
		}
		device = cpuBecause(err)
	}
	runner, err := engine.Open(shard.Path, shard.Config, shard.Layers, shard.Quant, pool)
	if err != nil {
		return nil, "", err
	}
	s, err := stage.New(runner, m.Config, number, room)
	return s, device, err
}

func (n *Node) openOnGPU(shard llamacpp.Shard, room int, m *manifest.Manifest) (*llamacpp.Stage, error) {
	device, err := n.config.findGPU(n.ctx)
	if err != nil {
		return nil, err
	}
	o := llamacpp.Options{Device: device, Layers: n.config.GPULayers, Pool: n.pool, Tolerance: audit.ToleranceOf(m.Description)}
	// A GPU's cache is taken whole at the start, so it is no larger than sessions can fill.
	o.Room = min(room, stage.MaxSessions*(shard.Config.Context+engine.PageTokens-1))
	if m.Untrained { // The replica's weights and sums, and the next release.
		o.Leave = 8*int64(replica.Size(train.Place{Config: m.Config, Layers: shard.Layers})) + m.ShardSpec(n.self.Stage).Bytes
	}
	gpu, err := llamacpp.Open(n.ctx, shard, o)
	if err == nil {
		n.watch(device, gpu)
	}
	return gpu, err
}

// likelyDevice is for a peer that has nothing to compute with yet.
func (n *Node) likelyDevice() string {
	if n.config.Device == deviceCPU {
		return "CPU"
	}
	gpu, err := n.config.findGPU(n.ctx)
	if err != nil {
		return cpuBecause(err)
	}
	return gpu.String()
}

func cpuBecause(err error) string { return "CPU (" + printable.Line(err.Error()) + ")" }
