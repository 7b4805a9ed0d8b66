package node_test

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/stitch"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node"
)

var (
	python   = flag.String("python", "", "a `PROGRAM` with torch, transformers and gguf, to run tools/fixtures/tuning.py in place of its recorded result")
	tuneData = flag.String("data", "../docs/pirate.jsonl", "the `FILE` for BenchmarkTune")
	tuneRing = flag.String("ring", "", "a `FOLDER` in which BenchmarkTune keeps its publication")
	rotate   = flag.Duration("rotate", 0, "the time between BenchmarkTune's rotations")
	steps    = flag.Int("steps", 30, "BenchmarkTune's")
)

type torchResult struct {
	Losses          []float64 `json:"losses"`
	TokensPerSecond float64   `json:"tokens_per_second,omitempty"`
}

// trainInTorch gives PyTorch the ring's shards and bridges, and the job's first adapters and minibatches.
func trainInTorch(t testing.TB, s *swarm.Swarm, job client.TuningJob) (result torchResult) {
	route, err := s.Peers()[0].Entry().RouteAmong(func(peer.ID) bool { return true })
	must(t, err)
	var victims []stitch.Victim
	for _, hop := range route {
		victims = append(victims, stitch.Victim{Dir: folder.Dir(s.Dir(s.Peer(hop.Peer.String()).Name)), Link: hop.Link})
	}
	joints, err := stitch.Together(t.Context(), victims)
	must(t, err)
	dir, m := folder.Dir(t.TempDir()), s.Manifest
	var shards []string
	for i, victim := range victims {
		shards = append(shards, victim.Dir.Path(folder.Shard))
		adapter := make([]float32, engine.AdapterSize(m.Config, m.Stages[i].Layers, job.Rank))
		job.Initialise(m.Config, m.Stages[i].Layers, i, adapter)
		for name, values := range map[string][]float32{"adapter": adapter, "out": joints[i].Out.Port.Matrix(), "in": joints[i].In.Port.Matrix()} {
			data, err := binary.Append(nil, binary.LittleEndian, values)
			must(t, errors.Join(err, os.WriteFile(filepath.Join(string(dir), fmt.Sprint(name, i)), data, 0o600)))
		}
	}
	var minibatches []train.Minibatch
	for step := range job.Steps {
		minibatches = append(minibatches, job.Minibatch(step))
	}
	must(t, dir.Write("job.json", map[string]any{"config": m.Config, "shards": shards, "rank": job.Rank, "minibatches": minibatches, "threads": runtime.GOMAXPROCS(0)}))
	script := exec.CommandContext(t.Context(), *python, "../tools/fixtures/tuning.py", string(dir))
	script.Stderr = t.Output()
	printed, err := script.Output()
	must(t, errors.Join(err, json.Unmarshal(printed, &result)))
	return result
}

func TestTheLossIsPyTorchsWhileLinksRotate(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) {
		o.Publish.Bases, o.Peer.Rotate = rand.NewChaCha8([32]byte{}), 50*time.Millisecond
	})
	job, recorded := newJob(t, r.client, "twin", 16), folder.Dir("testdata")
	if *python != "" {
		must(t, recorded.Write("tuning.json", torchResult{Losses: trainInTorch(t, r.Swarm, job).Losses}))
	}
	var want torchResult
	must(t, recorded.Read("tuning.json", &want))
	hurry := r.Peer("stage-1").Links().Hurry
	r.onMinibatch(func(_ string, _ bool, _ []float32, run func() error) error { // Rotations come between a batch and its gradient.
		hurry()
		time.Sleep(5 * time.Millisecond)
		return run()
	})
	result, got := tune(t, r.client, job, nil)
	if t.Logf("the gap is %.2g after %d rotations", gap(got, want.Losses), result.Rotations); gap(got, want.Losses) > 1e-3 || result.Rotations == 0 {
		t.Errorf("the losses are\n%v, not\n%v", got, want.Losses)
	}
}

// BenchmarkTune trains the real model in f32 through a ring of three, and then in PyTorch.
func BenchmarkTune(b *testing.B) {
	if *python == "" {
		b.Skip("needs -python")
	}
	s, err := swarm.Start(b.Context(), swarm.Options{
		Publish: publish.Options{Model: "HuggingFaceTB/SmolLM2-135M-Instruct", Out: cmp.Or(*tuneRing, b.TempDir()), Quant: model.F32},
		Peer:    node.Config{Rotate: *rotate},
	})
	must(b, err)
	defer func() { must(b, s.Close()) }()
	c, err := s.Client(b.Context(), "client")
	must(b, err)
	defer func() { must(b, c.Close()) }()
	job := client.TuningJob{
		Name: "benchmark", Settings: train.Settings{Rank: 8, Window: 256, Seed: 1}, Steps: *steps, Batch: 8, Rate: 1e-3,
		CheckpointEvery: *steps, Replace: true, Restart: true,
	}
	data, err := os.ReadFile(*tuneData)
	must(b, errors.Join(err, job.Load(*tuneData, data, c.Codec)))
	for b.Loop() {
		result, got := tune(b, c, job, nil)
		want, speed := trainInTorch(b, s, job), float64(result.Tokens)/result.Busy.Seconds()
		b.Logf("\n ring %.4f\ntorch %.4f", got, want.Losses)
		b.ReportMetric(100*gap(got, want.Losses), "%gap")
		b.ReportMetric(float64(result.Rotations), "rotations")
		b.ReportMetric(speed, "tokens/s")
		b.ReportMetric(want.TokensPerSecond, "torch-tokens/s")
	}
}
