package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/faults/simquic"
)

const (
	stages        = 3
	parallelJoins = 2
)

// A cluster is a swarm in which every peer and client has a machine of its own.
type cluster struct {
	*swarm.Swarm
	model   string // its folder
	network *simquic.Network
	opened  undo.Stack
	joined  atomic.Int32

	mu       sync.Mutex
	machines map[string]*simquic.Machine
}

// startCluster returns when so many peers serve, entries included.
func startCluster(ctx context.Context, peers, entries int, seed uint64, log *slog.Logger, progress progressFunc) (_ *cluster, err error) {
	dir, err := os.MkdirTemp("", "gimbal-cluster-")
	if err != nil {
		return nil, err
	}
	c := &cluster{model: filepath.Join(dir, "model"), network: simquic.New(), machines: map[string]*simquic.Machine{}}
	c.opened.Push(func() error { return os.RemoveAll(dir) })
	c.opened.PushFunc(c.network.Close)
	defer c.opened.UnwindOn(&err)
	if err := testmodel.Write(c.model, seed); err != nil {
		return nil, err
	}
	c.Swarm, err = swarm.Start(ctx, swarm.Options{
		Publish: publish.Options{Model: c.model, Out: filepath.Join(dir, "swarm"), Stages: stages, Quant: model.F32},
		Peer:    node.Config{Threads: 1, Log: log, Hooks: node.Hooks{StatusPeriod: 5 * time.Second}},
		Prepare: func(name string, config *node.Config) {
			machine := c.machine(name)
			config.Listen = []string{machine.Listen()}
			config.Hooks.Transports = machine.Transports()
		},
	})
	if err != nil {
		return nil, err
	}
	c.opened.Push(c.Close)
	if err := c.fill(ctx, peers, entries, progress); err != nil {
		return nil, err
	}
	if err := c.WaitServing(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// fill adds to the founders, a few at a time.
func (c *cluster) fill(ctx context.Context, peers, entries int, progress progressFunc) error {
	founder := p2p.Contact{ID: c.Manifest.Entry, Addrs: []string{c.machine(swarm.Name(0, 1)).Listen()}}
	joins, ctx := errgroup.WithContext(ctx)
	joins.SetLimit(parallelJoins)
	err := c.WithPublisher(ctx, func(p *publish.Publisher) error {
		for i := stages; i < peers && ctx.Err() == nil; i++ {
			stage := 1 + i%(stages-1)
			if i-stages < entries-1 {
				stage = 0
			}
			offer := swarm.HolderOffer(rand.Text(), stage)
			offer.Entry = founder
			invitation, err := p.Invite(ctx, offer)
			if err != nil {
				return err
			}
			joins.Go(func() error { return c.joinWith(ctx, stage, invitation.Line) })
			progress("joining", int64(i+1), int64(peers))
		}
		return nil
	})
	return errors.Join(joins.Wait(), err)
}

func (c *cluster) machine(name string) *simquic.Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.machines[name] == nil {
		c.machines[name] = c.network.NewMachine()
	}
	return c.machines[name]
}

// join does what a publisher and a volunteer do: write an invite, and paste it.
func (c *cluster) join(ctx context.Context, stage int) error {
	invite, err := c.Invite(ctx, swarm.HolderOffer(rand.Text(), stage))
	if err != nil {
		return err
	}
	return c.joinWith(ctx, stage, invite)
}

func (c *cluster) joinWith(ctx context.Context, stage int, invite string) error {
	name := swarm.Name(stage, 1+int(c.joined.Add(1)))
	if _, err := c.Run(ctx, name, invite); err != nil {
		return fmt.Errorf("joining as %s: %w", name, err)
	}
	return nil
}

// kill drops a peer's packets before it stops it, so that the others get no notice.
func (c *cluster) kill(p *swarm.Peer) error {
	c.machine(p.Name).SetUnplugged(true)
	return c.Stop(p.Name)
}

func (c *cluster) closeInto(err *error) { *err = errors.Join(*err, c.opened.Unwind()) }
