package node_test

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

func TestThePlannedMemoryIsEnoughToTrainAndRelease(t *testing.T) {
	var config model.Config
	r := startRing(t, 1, func(o *swarm.Options) {
		var err error
		config, err = model.ReadConfig(o.Publish.Model)
		must(t, err)
		planner := publish.Options{Untrained: true, Quant: o.Publish.Quant}
		d, err := planner.Plan(config)
		must(t, err)
		o.Peer.Memory = planner.Needs(d.ShardSpec(0), len(d.Stages))
	})
	job := r.pretrainingJob(1)
	job.Window = pretrain.NewWindow(config)
	job.Batch, job.Tokens = job.Window, int64(job.Window)
	_, events := r.pretrain(job, func(e pretrain.Event) bool { return strings.Contains(e.Text, "--memory") })
	if len(lossesOf(pretrain.Released, events)) == 0 {
		t.Errorf("nothing was released: %+v", events[len(events)-1])
	}
}
