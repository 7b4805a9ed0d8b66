package node_test

import (
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/internal/train/pretrain"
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

// A model with experts and recurrent layers is tuned by the Go engine's holder alone.
func TestDeviceThatCannotTrainSaysSoAndServesTheVersion(t *testing.T) {
	place := onDevice(t, map[string]int{"stage-1": 0})
	r := startRing(t, 1, func(o *swarm.Options) {
		place(o)
		o.Publish.Model, o.Publish.Stages = filepath.Join(t.TempDir(), "model"), 2
		must(t, testmodel.WriteFamily("qwen3_5_moe", o.Publish.Model))
	})
	if device := r.Peer("stage-1").Status().Device; !strings.Contains(device, "no backward pass for the mixtures of experts") {
		t.Errorf("the device is %q", device)
	}
	job := newJob(t, r.client, "pirate", 4) // Its chats have markers, which this model has no embeddings for.
	must(t, job.Load("data.txt", []byte(strings.Repeat("A ring of peers. ", 80)), r.client.Codec))
	_, err := r.client.Tune(t.Context(), job, func(client.TuningEvent) {})
	wantRefusal(t, "tuning", err, "--device cpu")
	_, err = r.Join(t.Context(), "on-go", 1)
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	result, _ := tune(t, r.client, job, nil)
	r.waitPieces(result.Version)

	// The answer is long enough for recurrent layers to let go of the prompt's end, were it not marked.
	request := r.request(130)
	request.Version = result.Version.CID
	must(t, r.Stop("stage-1"))
	want := r.ask(request).Tokens
	_, err = r.Run(t.Context(), "stage-1", "")
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	must(t, r.Stop("on-go"))
	for turn := range 2 {
		if got := r.ask(request); !slices.Equal(got.Tokens, want) || turn > 0 && got.Cached < len(request.Prompt)-16 {
			t.Errorf("got %v after %d cached tokens, want %v", got.Tokens, got.Cached, want)
		}
	}
}

// counter counts the lines of a log that have some words.
type counter struct {
	words string
	atomic.Int64
}

func (c *counter) Write(line []byte) (int, error) {
	c.Add(int64(strings.Count(string(line), c.words)))
	return len(line), nil
}

// Each stage has a founder on llama.cpp and a holder on the Go engine, whose changes are averaged.
func TestDevicesPretrainTogetherAndServeTheRelease(t *testing.T) {
	place := onDevice(t, map[string]int{"stage-0": 0, "stage-1": 0})
	onGPU := &counter{words: "training on " + testDevice(t).String()}
	r := startRing(t, 2, func(o *swarm.Options) {
		place(o)
		untrained(o)
		o.Publish.Stages, o.Peer.Log = 2, slog.New(slog.NewTextHandler(onGPU, nil))
	})
	job, accepted := r.pretrainingJob(12), map[peer.ID]int64{}
	var losses []float64
	r.eventually("every holder has done accepted work", func() bool { // One that is slow to start misses these short rounds.
		result, events := r.pretrain(job, nil)
		losses, job.Restart = append(losses, lossesOf(pretrain.Measured, events)...), true
		for _, p := range r.Peers() {
			accepted[r.idOf(p.Name)] += result.Accepted[r.idOf(p.Name)]
		}
		return !slices.Contains(slices.Collect(maps.Values(accepted)), 0)
	})
	if losses[len(losses)-1] > 0.7*losses[0] || onGPU.Load() != 2 || len(r.flagged()) > 0 {
		t.Errorf("the held-out losses are %v, %d replicas were on the device, and %v were flagged", losses, onGPU.Load(), r.flagged())
	}
	r.eventually("both engines serve the release alike", func() bool {
		finding, _ := r.Peer("stage-0").Entry().Audit(t.Context())
		return finding.Compared && finding.Agreed && strings.Contains(r.Peer("stage-1").Status().Device, "layers")
	})
}

func testDevice(t *testing.T) llamacpp.Device {
	library, err := llamacpp.Probe(t.Context())
	must(t, err)
	name := strings.Fields(os.Getenv("GIMBAL_TEST_DEVICES"))[0]
	return library.Devices[slices.IndexFunc(library.Devices, func(d llamacpp.Device) bool { return d.Name == name })]
}
