package simnet

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/publisher"
	"github.com/gimbal/gimbal/internal/swarm"
	"github.com/gimbal/gimbal/simnet/internal/bench"
)

// BenchOptions describes a benchmark of three stages in q8_0. Only Peernode is required.
type BenchOptions struct {
	// Peernode is the command that runs peernode, such as {"peernode"}.
	Peernode []string
	// Model is a Hugging Face name or a folder. The default is SmolLM2-360M-Instruct.
	Model string
	// LlamaBench is llama.cpp's llama-bench, or its build folder. Without it there is no comparison.
	LlamaBench string
	// GGUF is the file that llama-bench loads. The default is made of the shards' own tensors.
	GGUF string
	// Rounds (5) each time Prefill (512) and Decode (128) tokens, first on the ring and then on llama.cpp.
	Rounds, Prefill, Decode int
	// Failover also adds a second holder to each stage, and times the pause when one is killed or falls silent.
	Failover bool
	Seed     uint64
	// Progress, unless nil, hears how far a step has come.
	Progress func(step string, done, total int64)
}

// A BenchReport is in tokens a second.
type BenchReport struct {
	Model     string          `json:"model"`
	Cores     int             `json:"cores"`
	Kernels   string          `json:"kernels"`
	Prefill   BenchComparison `json:"prefill"`
	Decode    BenchComparison `json:"decode"`
	Failovers []BenchFailover `json:"failovers,omitempty"`
}

// A BenchComparison is one kind of work. Ratio is that of the medians, and is 0 without llama.cpp.
type BenchComparison struct {
	Tokens   int        `json:"tokens"`
	Gimbal   BenchSpeed `json:"gimbal"`
	LlamaCpp BenchSpeed `json:"llama_cpp,omitzero"`
	Ratio    float64    `json:"ratio,omitempty"`
}

// A BenchSpeed sums up the rounds.
type BenchSpeed struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// A BenchFailover is the longest wait between two tokens when a peer of the route failed, and how much of it a prefill explains.
type BenchFailover struct {
	Stage int `json:"stage"`
	// Failure is "killed" or "silent".
	Failure        string  `json:"failure"`
	PauseSeconds   float64 `json:"pause_seconds"`
	PrefillSeconds float64 `json:"prefill_seconds"`
}

// Bench publishes a model, runs each stage in a process of its own with rotation and the ledger on, and times it from a client.
func Bench(ctx context.Context, o BenchOptions) (_ *BenchReport, err error) {
	if o, err = o.checked(); err != nil {
		return nil, err
	}
	r := &BenchReport{Model: o.Model, Cores: runtime.GOMAXPROCS(0)}
	if r.Kernels, err = engine.CPU(); err != nil {
		return nil, err
	}
	out, err := os.MkdirTemp("", "gimbal-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(out)) }()
	m, err := publisher.Publish(ctx, publisher.Options{Model: o.Model, Out: out, Progress: o.Progress})
	if err != nil {
		return nil, err
	}
	if o.Prefill >= m.Config.Context || o.Decode+1 >= m.Config.Context {
		return nil, errors.New("the model's context is too short for that many tokens; lower --prefill and --decode")
	}
	if o.LlamaBench != "" && o.GGUF == "" {
		o.GGUF = filepath.Join(out, "whole.gguf")
		if err := bench.JoinShards(out, m, o.GGUF); err != nil {
			return nil, err
		}
	}
	cluster := bench.NewCluster(out, o.Peernode)
	defer cluster.Close()
	for stage := range m.Stages {
		if err := cluster.Start(ctx, swarm.Name(stage, 1)); err != nil {
			return nil, err
		}
	}
	if err := cluster.WaitServing(ctx, 2); err != nil {
		return nil, err
	}
	asker, err := cluster.Client(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, asker.Close()) }()
	random := rand.New(rand.NewPCG(o.Seed, 0))
	if err := r.timeRounds(ctx, o, asker, random); err != nil || !o.Failover {
		return r, err
	}
	return r, r.timeFailovers(ctx, o, cluster, asker, random)
}

func (o BenchOptions) checked() (_ BenchOptions, err error) {
	o.Model = cmp.Or(o.Model, "HuggingFaceTB/SmolLM2-360M-Instruct")
	o.Rounds, o.Prefill, o.Decode = cmp.Or(o.Rounds, 5), cmp.Or(o.Prefill, 512), cmp.Or(o.Decode, 128)
	if o.Progress == nil {
		o.Progress = func(string, int64, int64) {}
	}
	switch {
	case len(o.Peernode) == 0:
		return o, errors.New("no peernode command is given")
	case min(o.Rounds, o.Prefill, o.Decode) < 1:
		return o, errors.New("--rounds, --prefill and --decode must each be at least 1")
	case o.LlamaBench != "":
		o.LlamaBench, err = bench.FindLlamaBench(o.LlamaBench)
	}
	return o, err
}

func (r *BenchReport) timeRounds(ctx context.Context, o BenchOptions, asker *client.Client, random *rand.Rand) error {
	work := bench.Work{Prefill: o.Prefill, Decode: o.Decode}
	if _, err := bench.Ring(ctx, asker, random, bench.Work{Prefill: o.Prefill, Decode: 1}); err != nil { // The warm-up that llama-bench has too.
		return err
	}
	var ring, llama []bench.Speeds
	for round := range o.Rounds {
		o.Progress("timing", int64(round), int64(o.Rounds))
		speeds, err := bench.Ring(ctx, asker, random, work)
		if ring = append(ring, speeds); err == nil && o.LlamaBench != "" {
			speeds, err = bench.Llama(ctx, o.LlamaBench, o.GGUF, work)
			llama = append(llama, speeds)
		}
		if err != nil {
			return err
		}
	}
	o.Progress("timing", 1, 1)
	r.Prefill = compareSpeeds(o.Prefill, ring, llama, func(s bench.Speeds) float64 { return s.Prefill })
	r.Decode = compareSpeeds(o.Decode, ring, llama, func(s bench.Speeds) float64 { return s.Decode })
	return nil
}

func compareSpeeds(tokens int, ring, llama []bench.Speeds, of func(bench.Speeds) float64) BenchComparison {
	summarise := func(rounds []bench.Speeds) BenchSpeed {
		speeds := make([]float64, len(rounds))
		for i, round := range rounds {
			speeds[i] = of(round)
		}
		slices.Sort(speeds)
		n := len(speeds)
		return BenchSpeed{Median: (speeds[(n-1)/2] + speeds[n/2]) / 2, Min: speeds[0], Max: speeds[n-1]}
	}
	c := BenchComparison{Tokens: tokens, Gimbal: summarise(ring)}
	if len(llama) > 0 {
		c.LlamaCpp = summarise(llama)
		c.Ratio = c.Gimbal.Median / c.LlamaCpp.Median
	}
	return c
}

func (r *BenchReport) timeFailovers(ctx context.Context, o BenchOptions, cluster *bench.Cluster, asker *client.Client, random *rand.Rand) error {
	stages := len(asker.Manifest.Stages)
	for stage := range stages {
		if err := cluster.Join(ctx, swarm.Name(stage, 2), stage); err != nil {
			return err
		}
	}
	for _, failure := range []string{"killed", "silent"} {
		for stage := range stages {
			o.Progress("failing peers", int64(len(r.Failovers)), int64(2*stages))
			if err := cluster.WaitServing(ctx, 4); err != nil {
				return err
			}
			pause, err := cluster.Failover(ctx, asker, random, stage, failure == "silent")
			if err != nil {
				return err
			}
			r.Failovers = append(r.Failovers, BenchFailover{stage, failure, pause.Pause.Seconds(), pause.Prefill.Seconds()})
		}
	}
	o.Progress("failing peers", 1, 1)
	return nil
}
