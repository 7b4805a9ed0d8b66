package node_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/node"
)

func TestDeviceGPUIsRefusedAtOnceIfThereIsNone(t *testing.T) {
	t.Setenv(llamacpp.FolderVariable, t.TempDir())
	noGPU := "--device gpu: this build has no GPU engine"
	if llamacpp.Built {
		noGPU = "install llama.cpp"
	}
	for words, config := range map[string]node.Config{
		noGPU:                     {Device: " GPU "},
		"choose auto, cpu or gpu": {Device: "cuda"},
		"with --device cpu":       {GPULayers: 2},
		"1 or more":               {Device: "auto", GPULayers: -1},
	} {
		config.Dir = filepath.Join(t.TempDir(), "new")
		if _, err := node.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
}

func TestDeviceAutoSaysWhyItChoseTheCPU(t *testing.T) {
	if llamacpp.Built {
		t.Skip("this build may find a GPU")
	}
	r := startRing(t, 1, func(o *swarm.Options) { o.Peer.Device = "auto" })
	if device := r.Peer("stage-1").Status().Device; !strings.HasPrefix(device, "CPU (this build has no GPU engine") {
		t.Errorf("the device is %q", device)
	}
}

// Each stage has a founder on llama.cpp, and a replica on the Go engine. Every link has passed the canary when the ring starts.
func TestDevicesMixInOneRing(t *testing.T) {
	r := startRing(t, 2, onDevice(t, map[string]int{"stage-0": 0, "stage-1": 1, "stage-2": 0}))
	for name, want := range map[string]string{"stage-0": "and the head", "stage-1": ": 1 of 2 layers", "stage-2": ": 2 of 2 layers"} {
		if s := r.Peer(name).Status(); !strings.Contains(s.Device, want) || s.CacheTokens != 1<<17 {
			t.Errorf("%s has room for %d tokens on %q", name, s.CacheTokens, s.Device)
		}
	}

	// An audit's two routes share no holder, so they use both engines at each stage.
	audits := 0
	r.eventually("five audits have run", func() bool {
		finding, _ := r.Peer("stage-0").Entry().Audit(t.Context())
		if finding.Compared {
			if audits++; !finding.Agreed {
				t.Errorf("an audit found %+v", finding)
			}
		}
		return audits == 5
	})

	// With only the holders on llama.cpp left: speculation and the prefix cache. Then a failover between the engines.
	request := r.request(40)
	want := r.ask(request).Tokens
	for _, name := range []string{"stage-0-2", "stage-1-2", "stage-2-2"} {
		must(t, r.Stop(name))
	}
	r.compare(func(right, wrong, _ int) bool { return right > 0 && wrong > 0 })
	r.ask(request)
	if again := r.ask(request); again.Cached == 0 || !slices.Equal(again.Tokens, want) {
		t.Errorf("got %v after %d cached tokens, want %v", again.Tokens, again.Cached, want)
	}
	_, err := r.Run(t.Context(), "stage-2-2", "")
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	got, err := r.interrupt(request, func() {
		if err := r.Stop(r.busy(2).Name); err != nil {
			t.Error(err)
		}
	})
	if must(t, err); got.Failovers == 0 || !slices.Equal(got.Tokens, want) {
		t.Errorf("got %v after %d failovers, want %v", got.Tokens, got.Failovers, want)
	}
}
