package attack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	rotationOff = 1000 * time.Hour
	// The period for each stage of the ring, so that a long ring does not spend all its time rotating.
	rotationOn       = 50 * time.Millisecond
	rotationPatience = 10 * time.Minute
)

// A network implements attacker.Network.
type network struct {
	*Scenario
	root     string
	manifest *manifest.Manifest
	engines  map[int]*engine.Stage
	thefts   int
	clients  int
	chain    bool
	// held has the stages that the attacker has had in this epoch.
	held        map[int]bool
	reachLifted bool

	// plain has the blind stage's true matrices, or is nil.
	plain      *plainProducts
	tunersText []int32

	truth  attacker.Pipeline
	intact float64
}

func (s *Scenario) start(ctx context.Context, layout attacker.Layout) (attacker.Network, error) {
	defer s.pauseClocks()()
	root, err := os.MkdirTemp(s.born.parent(), "simnet-attack-")
	if err != nil {
		return nil, err
	}
	n := &network{Scenario: s, root: root, engines: map[int]*engine.Stage{}, chain: layout.Chain, held: map[int]bool{}}
	s.networks = append(s.networks, n)
	asked := s.options.Layout
	if layout.Stages == 0 {
		layout.Stages, layout.EntryLayers = asked.Stages, cmp.Or(layout.EntryLayers, asked.EntryLayers)
	}
	if s.born != nil {
		n.manifest, err = s.born.copyTo(n.out(), layout)
	} else {
		n.manifest, err = publish.Publish(ctx, publish.Options{
			Model: s.dir, Out: n.out(), Stages: layout.Stages, EntryLayers: layout.EntryLayers, Blind: s.options.Blind,
			Quant: cmp.Or(layout.Quant, asked.Quant), Progress: s.options.Progress,
		})
	}
	if err != nil {
		return nil, err
	}
	s.Published = n.manifest
	s.options.Progress("starting the nodes", 0, 0)
	if len(n.manifest.Blind) > 0 {
		if err := n.openBlindEntry(); err != nil {
			return nil, err
		}
	}
	if len(n.manifest.Stages) == 1 {
		n.truth = backprop.Alone(&attacker.Shard{Config: n.Lab.Config, Layers: n.manifest.Stages[0].Layers, Engine: n.engines[0]})
		return n, nil
	}
	founding := make([]*attacker.Copy, len(n.manifest.Stages))
	for stage := range founding {
		if founding[stage], err = n.copyFolder(stage); err != nil {
			return nil, err
		}
	}
	n.truth = attacker.Stitch(founding)
	return n, n.run(ctx, rotationOff, nil, func(running *swarm.Swarm) error { return awaitRotations(ctx, running, nil, 1) })
}

func (n *network) out() string { return filepath.Join(n.root, "swarm") }

func (n *network) Manifest() *manifest.Manifest { return n.manifest }

func (n *network) Stages() []attacker.Layers { return ringOf(n.manifest) }

// run starts every node, and stops them after the task. A period of 0 is the nodes' default.
func (n *network) run(ctx context.Context, period time.Duration, hooks map[int]node.Hooks, task func(*swarm.Swarm) error) error {
	named := map[string]node.Hooks{}
	for stage, own := range hooks {
		named[swarm.Name(stage, 1)] = own
	}
	return n.runWith(ctx, period, func(name string) node.Hooks { return named[name] }, task)
}

// runWith is run for hooks that go by a peer's name.
func (n *network) runWith(ctx context.Context, period time.Duration, hooks func(name string) node.Hooks, task func(*swarm.Swarm) error) error {
	resume := n.pauseClocks()
	running, err := swarm.Start(ctx, swarm.Options{
		Publish: publish.Options{Out: n.out()},
		Peer:    node.Config{Rotate: period},
		Prepare: func(name string, config *node.Config) {
			config.Hooks = hooks(name)
			config.Hooks.SkipRefresh = n.options.SkipRefresh
		},
	})
	resume()
	if err != nil {
		return err
	}
	err = task(running)
	defer n.pauseClocks()()
	return errors.Join(err, running.Close())
}

func (n *network) tapped(tap attacker.Tap) node.Hooks {
	width := n.manifest.Config.Width
	return node.Hooks{WrapForward: func(frame holder.Frame, run func() error) error {
		in := slices.Clone(frame.States)
		err := run()
		if err == nil {
			tap(frame.Position, dense.Of(width, in), dense.Of(width, slices.Clone(frame.States)))
		}
		return err
	}}
}

func (n *network) Rotate(ctx context.Context) error {
	defer n.pauseClocks()()
	err := n.run(ctx, rotationOn*time.Duration(len(n.manifest.Stages)), nil, func(running *swarm.Swarm) error {
		// Two, because a folder may already have held the next epoch.
		return awaitRotations(ctx, running, rotations(running), 2)
	})
	if err == nil {
		clear(n.held)
	}
	return err
}

// rotations counts them for each end of each link.
func rotations(running *swarm.Swarm) map[string]uint64 {
	counts := map[string]uint64{}
	for _, peer := range running.Peers() {
		for _, link := range peer.Status().Links {
			counts[link.ID+link.Side] = link.Rotations
		}
	}
	return counts
}

func awaitRotations(ctx context.Context, running *swarm.Swarm, before map[string]uint64, more uint64) error {
	ctx, cancel := context.WithTimeout(ctx, rotationPatience)
	defer cancel()
	for {
		behind := 0
		for end, count := range rotations(running) {
			if count < before[end]+more {
				behind++
			}
		}
		if behind == 0 {
			return nil
		}
		if !backoff.Sleep(ctx, 20*time.Millisecond, nil) {
			return fmt.Errorf("waiting for %d ends of links to rotate: %w", behind, ctx.Err())
		}
	}
}

// watch notes that the attacker runs the holder of a stage.
func (n *network) watch(stage int) error {
	if stage < 1 || stage >= len(n.manifest.Stages) {
		return fmt.Errorf("stage %d cannot be watched; choose one from 1 to %d", stage, len(n.manifest.Stages)-1)
	}
	return n.hold(stage)
}

func (n *network) Front(stage int) (attacker.Front, error) {
	if err := n.watch(stage); err != nil {
		return nil, err
	}
	return attacker.NewFront(attacker.Pipeline{Shards: n.truth.Shards[:stage], Bridges: n.truth.Bridges[:stage]}), nil
}

func (n *network) Serve(ctx context.Context, taps map[int]attacker.Tap, use func(attacker.Ask) error) error {
	hooks := map[int]node.Hooks{}
	for stage, tap := range taps {
		if err := n.watch(stage); err != nil {
			return err
		}
		hooks[stage] = n.tapped(tap)
	}
	return n.run(ctx, rotationOff, hooks, func(running *swarm.Swarm) error {
		return n.asClient(ctx, running, use)
	})
}

// asClient joins a running swarm as a new client, for as long as use takes.
func (n *network) asClient(ctx context.Context, running *swarm.Swarm, use func(attacker.Ask) error) error {
	asker, err := running.Client(ctx, n.newClientName())
	if err != nil {
		return err
	}
	var asked atomic.Int64
	err = use(func(ctx context.Context, r attacker.Request) ([]int32, error) {
		answer, err := asker.Generate(ctx, query.Request{
			Prompt: r.Prompt, MaxTokens: r.MaxTokens, Sampling: sample.Params{Temperature: r.Temperature, Seed: r.Seed}, NoSpeculation: true,
			CacheScope: fmt.Sprint(asked.Add(1)), // The holders would not see a cached part.
		}, func(int32) {})
		return answer.Tokens, err
	})
	return errors.Join(err, asker.Close())
}

func (n *network) newClientName() string {
	n.clients++
	return fmt.Sprint("client-", n.clients)
}

func (n *network) Close() error {
	for _, opened := range n.engines {
		opened.Close()
	}
	clear(n.engines)
	return os.RemoveAll(n.root)
}
