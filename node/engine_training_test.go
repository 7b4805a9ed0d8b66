package node_test

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

// onDevice returns what puts the named peers on llama.cpp, each with so many layers there. 0 is all.
func onDevice(t *testing.T, layers map[string]int) func(*swarm.Options) {
	devices := strings.Fields(os.Getenv("GIMBAL_TEST_DEVICES"))
	if len(devices) == 0 {
		t.Skip("tools/llamacpp/check runs this")
	}
	return func(o *swarm.Options) {
		prepare := o.Prepare
		o.Prepare = func(name string, config *node.Config) {
			if prepare != nil {
				prepare(name, config)
			}
			config.Hooks.ManualAudits = true
			if count, named := layers[name]; named {
				config.Device, config.GPULayers, config.Hooks.GPU = "gpu", count, devices[0]
			}
		}
	}
}

// The entry is all on llama.cpp, the next stage is split, and the last is on the Go engine.
func TestDevicesTuneAsPyTorchDoesAndServeTheVersion(t *testing.T) {
	place := onDevice(t, map[string]int{"stage-0": 0, "stage-1": 1})
	r := startRing(t, 1, func(o *swarm.Options) {
		place(o)
		o.Publish.Bases = rand.NewChaCha8([32]byte{})
	})
	var want torchResult
	must(t, folder.Dir("testdata").Read("tuning.json", &want))
	result, got := tune(t, r.client, newJob(t, r.client, "twin", 16), nil)
	if t.Logf("the gap is %.2g", gap(got, want.Losses)); gap(got, want.Losses) > 1e-3 {
		t.Errorf("the losses are\n%v, not\n%v", got, want.Losses)
	}
	r.waitPieces(result.Version)
	request := r.request(12)
	base := r.ask(request).Tokens
	request.Version = result.Version.CID
	tuned := r.ask(request).Tokens
	if slices.Equal(tuned, base) {
		t.Errorf("the version gives the base model's %v", base)
	}

	_, err := r.Join(t.Context(), "on-go", 1)
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	r.waitPieces(result.Version)
	must(t, r.Stop("stage-1"))
	if again := r.ask(request).Tokens; !slices.Equal(again, tuned) {
		t.Errorf("a holder on the Go engine gives %v, not %v", again, tuned)
	}
}
