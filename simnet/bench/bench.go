// Package bench times a ring whose peers are separate processes, in turns with builds of llama.cpp and its forks, or a ring with blind layers in turns with an ordinary one.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
)

const stages = 3

// Options describes a run.
type Options struct {
	// Peernode is the command line that runs PeerCommand.
	Peernode []string
	// Model and Draft are Hugging Face names or folders. Without Draft, nothing is timed with a draft model.
	Model, Draft string
	// Blind is as for publish. If it names any layer, the rows time those blind layers.
	Blind string
	// Wire, unless empty, is every peer's --wire.
	Wire string
	// Builds are what Gimbal is compared with.
	Builds []Build
	// GGUF has their model files. A format that it lacks gets a file made of the shards' own tensors.
	GGUF map[model.Quant]string
	// Learn is the budget of the entry's drafter, which it spends before the rows that speculate. With 0, they use what has been kept.
	Learn time.Duration
	// Keep, unless empty, is a folder in which publications and their drafters are kept for later runs.
	Keep string
	Rows []string
	// Rounds is how often each side is timed. Slow rows have half as many.
	Rounds int
	// Shrink divides every count of tokens.
	Shrink int
	// Delay is the time one way between distant peers.
	Delay    time.Duration
	Seed     uint64
	Progress publish.Progress
}

// A Row is one kind of work.
type Row struct {
	Name string
	// Optional rows run only when they are named.
	Optional bool

	measure func(*bench, context.Context) ([]Figure, error)
}

// HasBlind reports whether the options ask for blind layers.
func (o Options) HasBlind() bool {
	return o.Blind != "" && !strings.EqualFold(strings.TrimSpace(o.Blind), publish.BlindNone)
}

// Rows lists the rows for a ring with blind layers or without, in the order in which they run.
func Rows(blind bool) []Row {
	if blind {
		return []Row{
			{Name: "decode", measure: (*bench).blindDecode},
			{Name: "prefill", measure: (*bench).blindPrefill},
			{Name: "delay", measure: (*bench).blindDelay},
			{Name: "refresh", measure: (*bench).refresh},
			{Name: "failover", measure: (*bench).seatFailover},
		}
	}
	return []Row{
		{Name: "decode", measure: (*bench).decode},
		{Name: "prefill", measure: (*bench).prefill},
		{Name: "sessions", measure: (*bench).sessions},
		{Name: "delay", measure: (*bench).delay},
		{Name: "rpc", measure: (*bench).rpc},
		{Name: "next-turn", measure: (*bench).nextTurn},
		{Name: "gap", measure: (*bench).gap},
		{Name: "long-context", measure: (*bench).longContext},
		{Name: "q4", measure: (*bench).decodeQ4},
		{Name: "rotation", measure: (*bench).rotation},
		{Name: "memory", measure: (*bench).memory},
		{Name: "growth", measure: (*bench).growth},
		{Name: "chat", measure: (*bench).chat, Optional: true},
		{Name: "failover", measure: (*bench).failover, Optional: true},
		{Name: "replay", measure: (*bench).replay, Optional: true},
	}
}

type bench struct {
	Options
	scratch   string
	builds    []llama
	config    model.Config
	bandwidth float64 // bytes a second
	random    *rand.Rand
	prompts   int // made so far
	rings     int // started so far
	learnt    bool

	row string
	// opened is what the present row has started.
	opened undo.Stack
}

// Run measures the rows. If some fail, it returns the others' figures with the error.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	rows, err := o.check()
	if err != nil {
		return nil, err
	}
	b := &bench{Options: o, random: rand.New(rand.NewPCG(o.Seed, 0))}
	r := &Report{Model: o.Model, Cores: runtime.GOMAXPROCS(0), Shrink: o.Shrink}
	if r.Kernels, err = engine.CPU(); err != nil {
		return nil, err
	}
	if b.builds, err = findBuilds(ctx, o.Builds); err != nil {
		return nil, err
	}
	if b.scratch, err = os.MkdirTemp(o.Keep, "gimbal-bench-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.scratch)) }()
	_, m, err := b.publication(ctx, setup{blind: o.HasBlind()})
	if err != nil {
		return nil, err
	}
	b.config, r.Processes = m.Config, m.StagesAndSeats()
	if o.HasBlind() {
		r.BlindLayers = m.BlindLayers().Len()
	}
	if b.bandwidth, err = memoryBandwidth(); err != nil {
		return nil, err
	}
	r.BandwidthGBps = b.bandwidth / 1e9
	for _, row := range rows {
		b.row = row.Name
		figures, failure := row.measure(b, ctx)
		for _, f := range figures {
			f.Row = row.Name
			r.Figures = append(r.Figures, f)
		}
		if failure = errors.Join(failure, b.opened.Unwind()); ctx.Err() != nil {
			return r, errors.Join(err, ctx.Err())
		} else if failure != nil {
			err = errors.Join(err, fmt.Errorf("row %s: %w", row.Name, failure))
		}
	}
	return r, err
}

func memoryBandwidth() (float64, error) {
	pool := engine.NewPool(0)
	defer pool.Close()
	return pool.ReadBandwidth()
}

// check returns the rows to run.
func (o Options) check() (chosen []Row, err error) {
	if min(o.Rounds, o.Shrink) < 1 || o.Delay <= 0 || o.Delay > time.Second {
		return nil, errors.New("--rounds and --shrink must each be at least 1, and --delay above 0 and at most 1s")
	}
	if o.Learn < 0 {
		return nil, errors.New("--learn is a time such as 10m, or 0 for no learning")
	}
	if o.HasBlind() && (len(o.Builds) > 0 || o.Draft != "") {
		return nil, errors.New("--blind is compared with an ordinary ring, without speculation; leave out --llama, --against and --draft")
	}
	for quant, path := range o.GGUF {
		if _, err := os.Stat(path); path != "" && err != nil {
			return nil, fmt.Errorf("llama.cpp's %s file: %w", quant, err)
		}
	}
	var names, asked []string
	for _, name := range o.Rows {
		asked = append(asked, strings.ToLower(strings.TrimSpace(name)))
	}
	for _, row := range Rows(o.HasBlind()) {
		if names = append(names, row.Name); slices.Contains(asked, row.Name) || len(asked) == 0 && !row.Optional {
			chosen = append(chosen, row)
		}
	}
	for _, name := range asked {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no row named %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	if o.Keep != "" {
		err = os.MkdirAll(o.Keep, 0o700)
	}
	return chosen, err
}

func (b *bench) progress(step string, done, total int) {
	b.Progress(b.row+": "+step, int64(done), int64(total))
}

// tokens is a row's count after --shrink.
func (b *bench) tokens(count int) int { return max(count/b.Shrink, 4) }

func (b *bench) slowRounds() int { return (b.Rounds + 1) / 2 }

func (b *bench) randomTokens(count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = b.random.Int32N(int32(b.config.Vocab))
	}
	return tokens
}

// request has random tokens, as llama-bench's do, and no speculation. Its first token is new, so that no cache holds any of it.
func (b *bench) request(prompt, answer int) query.Request {
	r := query.Request{Prompt: b.randomTokens(prompt), MaxTokens: answer, NoSpeculation: true}
	b.prompts++
	r.Prompt[0] = int32(b.prompts % b.config.Vocab)
	return r
}

// A side is one of the things that a row compares.
type side func(ctx context.Context) (float64, error)

// inTurns times the sides one after another in each round, so that a slow spell of the machine falls on all of them.
func (b *bench) inTurns(ctx context.Context, rounds int, sides ...side) ([][]float64, error) {
	samples := make([][]float64, len(sides))
	for round := range rounds {
		for i, measure := range sides {
			b.progress("timing", round*len(sides)+i, rounds*len(sides))
			sample, err := measure(ctx)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	b.progress("timing", 1, 1)
	return samples, nil
}
