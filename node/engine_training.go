package node

import (
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/node/audit"
)

// newReplica puts the stage that is pretrained on the GPU, if all of it fits there. It is then apart from the one that serves.
func (n *Node) newReplica(place train.Place, values []float32, optimiser replica.Optimiser) (*replica.Replica, error) {
	device := "CPU"
	if n.config.Device != deviceCPU {
		gpu, err := n.config.findGPU(n.ctx)
		var pretrainer *llamacpp.Pretrainer
		if err == nil {
			pretrainer, err = llamacpp.OpenPretrainer(n.ctx, place.Config, place.Layers, llamacpp.Options{Device: gpu, Pool: n.pool, Tolerance: audit.ToleranceFor(model.F32)})
		}
		if err == nil {
			n.watch(gpu, pretrainer)
			n.config.Log.Info("training on " + gpu.String())
			return replica.NewOn(pretrainer, place, values, optimiser, n.pool)
		}
		device = cpuBecause(err)
	}
	n.config.Log.Info("training on " + device)
	return replica.New(place, values, optimiser, n.pool)
}

// onGPU is whatever has a worker.
type onGPU interface {
	Done() <-chan struct{}
	Err() error
	Close()
}

// watch stops the peer if the GPU fails: what it held is gone, and other holders can do better.
func (n *Node) watch(device llamacpp.Device, gpu onGPU) {
	n.running.Go(func() {
		select {
		case <-gpu.Done():
			if err := gpu.Err(); !errors.Is(err, engine.ErrClosed) {
				n.stop(fmt.Errorf("%s: %w", device, err))
			}
		case <-n.ctx.Done():
			gpu.Close() // Or a driver that hangs would hold up Close, which waits for sessions.
		}
	})
}
