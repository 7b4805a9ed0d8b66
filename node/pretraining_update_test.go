package node_test

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

func TestTrainingFollowsTheRopeAndHeadOfAnUpdate(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Stages, o.Publish.Recovery = 2, publish.RecoveryPath(o.Publish.Out) })
	firstLoss := func() float64 {
		_, events := r.pretrain(r.pretrainingJob(1), nil)
		return lossesOf(pretrain.Stepped, events)[0]
	}
	before := firstLoss()
	// Each update has the same tensors, so the loss can differ only by its config.
	for name, change := range map[string][2]string{"rope": {`"rope_theta": 10000`, `"rope_theta": 2`}, "tied": {`embeddings": false`, `embeddings": true`}} {
		must(t, testmodel.Write(r.model(name), 1))
		if name == "tied" {
			tensors := slices.DeleteFunc(testmodel.Tensors(1), func(t testmodel.Tensor) bool { return t.Name == "lm_head.weight" })
			must(t, testmodel.WriteSafetensors(filepath.Join(r.model(name), "model.safetensors"), tensors))
		}
		path := filepath.Join(r.model(name), "config.json")
		config, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, bytes.Replace(config, []byte(change[0]), []byte(change[1]), 1), 0o600))
		r.settled(r.update(publish.Update{Model: r.model(name)}).Revision.Number)
		r.eventually("the entry has left the old weights' training", func() bool {
			record, _ := r.Peer("stage-0").Coordinator().Last()
			return len(record.Progress) == 0
		})
		if loss := firstLoss(); math.Abs(loss-before) < 1e-3 {
			t.Errorf("with the %s config the loss is %v, and with the published one %v", name, loss, before)
		}
	}
}
