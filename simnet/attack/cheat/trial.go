package cheat

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/transform"
)

const (
	// Three holders of a stage let two routes outvote a third.
	replicas     = 3
	linkPatience = 5 * time.Minute
	// A steady cheat that this many audits miss is not going to be caught.
	maxSteadyAudits = 20
)

// A trial is a swarm with one entry, whose audits run when told.
type trial struct {
	swarm  *swarm.Swarm
	pool   *engine.Pool
	random *rand.Rand

	mu     sync.Mutex
	cheat  string // the cheating peer's name
	victim string // the ID of the peer that it picks on
	act    func(frame) error
}

// startTrial publishes the model in q8_0 into an empty folder, and starts the swarm.
func startTrial(ctx context.Context, publish publish.Options, seed uint64) (_ *trial, err error) {
	t := &trial{random: rand.New(rand.NewPCG(seed, 0))}
	if t.swarm, err = swarm.Start(ctx, swarm.Options{Publish: publish, Prepare: t.prepare}); err != nil {
		return nil, err
	}
	t.pool = engine.NewPool(0)
	for stage := 1; stage < len(t.swarm.Manifest.Stages) && err == nil; stage++ {
		for replica := 2; replica <= replicas && err == nil; replica++ {
			_, err = t.swarm.Join(ctx, swarm.Name(stage, replica), stage)
		}
	}
	if err == nil {
		err = t.waitForLinks(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Close stops the swarm.
func (t *trial) Close() error {
	defer t.pool.Close()
	return t.swarm.Close()
}

// tolerance is the one that the entry applies.
func (t *trial) tolerance() audit.Tolerance { return audit.ToleranceOf(t.swarm.Manifest.Description) }

func (t *trial) prepare(name string, config *node.Config) {
	config.Hooks.ManualAudits = true
	config.Hooks.WrapForward = func(f holder.Frame, run func() error) error {
		t.mu.Lock()
		cheating, act, toVictim := name == t.cheat, t.act, f.Next.String() == t.victim
		t.mu.Unlock()
		if !cheating {
			return run()
		}
		return act(frame{f.Session, f.Position, f.Growth, f.States, run, toVictim})
	}
}

// waitForLinks waits until the entry sees every holder linked to every holder of the next stage.
func (t *trial) waitForLinks(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, linkPatience)
	defer cancel()
	stages := len(t.swarm.Manifest.Stages)
	want := replicas * (2 + replicas*(stages-2))
	for backoff.Sleep(ctx, 100*time.Millisecond, nil) {
		verified, serving := 0, true
		for _, p := range t.swarm.Peers() {
			status := p.Status()
			serving = serving && status.Serving && !slices.ContainsFunc(status.Holders, func(h node.HolderStatus) bool { return h.Unused != "" })
			for _, link := range status.Links {
				if link.Verified && link.State == "live" {
					verified++
				}
			}
		}
		if serving && verified >= 2*want {
			return nil
		}
	}
	return fmt.Errorf("the swarm's links did not all form: %w", ctx.Err())
}

// audit runs one audit.
func (t *trial) audit(ctx context.Context) (finding audit.Finding, err error) {
	entry := t.swarm.Peer(swarm.Name(0, 1)).Entry()
	for range 3 { // An overloaded machine may drop a connection, which is no finding.
		if finding, err = entry.Audit(ctx); err == nil || !backoff.Sleep(ctx, time.Second, nil) {
			break
		}
	}
	return finding, err
}

// What audits can isolate.
const (
	nothing    = "nothing"
	theCheat   = "the cheat"
	itsLink    = "its link"
	honestPeer = "an honest peer"
	honestLink = "an honest link"
)

// blamesHonest reports whether the audits blamed someone honest.
func (o Outcome) blamesHonest() bool { return o.Isolated == honestPeer || o.Isolated == honestLink }

// run has a holder, chosen by the seed, cheat until the audits isolate something. It then restarts the entry with no memory of it.
func (t *trial) run(ctx context.Context, strategy strategy, maxAudits int, progress func(audits, most int)) (o Outcome, err error) {
	m := t.swarm.Manifest
	o.Name, o.Description = strategy.Name, strategy.Description
	if o.Stage = 1 + t.random.IntN(len(m.Stages)-1); strategy.Name == "frame" {
		o.Stage = 1
	}
	cheat := t.swarm.Peer(swarm.Name(o.Stage, 1+t.random.IntN(replicas)))
	own := &cheater{manifest: m, stage: o.Stage, shard: folder.Dir(t.swarm.Dir(cheat.Name)).Path(folder.Shard), pool: t.pool, random: rand.New(rand.NewPCG(t.random.Uint64(), 0))}
	defer own.close()
	act, err := strategy.start(own)
	if err != nil {
		return o, err
	}
	t.set(cheat.Name, t.swarm.Peer(swarm.Name((o.Stage+1)%len(m.Stages), 1)).ID, act)
	if strategy.steady {
		maxAudits = min(maxAudits, maxSteadyAudits)
	}
	for o.Isolated = nothing; o.Isolated == nothing && o.Audits < maxAudits; o.Audits++ {
		progress(o.Audits, maxAudits)
		finding, err := t.audit(ctx)
		if err != nil {
			return o, err
		}
		if o.Sessions += finding.Runs; o.Distance == 0 && !finding.Agreed {
			o.Distance = finding.Typical
		}
		o.Isolated = describe(finding, cheat)
	}
	t.set("", "", nil)
	return o, t.resetEntry(ctx)
}

func (t *trial) set(cheat, victim string, act func(frame) error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cheat, t.victim, t.act = cheat, victim, act
}

func describe(finding audit.Finding, cheat *swarm.Peer) string {
	switch {
	case finding.Holder.String() == cheat.ID:
		return theCheat
	case finding.Holder != "":
		return honestPeer
	case finding.Link == transform.LinkID{}:
		return nothing
	case slices.ContainsFunc(cheat.Status().Links, func(l node.LinkStatus) bool { return l.ID == finding.Link.String() }):
		return itsLink
	}
	return honestLink
}

func (t *trial) resetEntry(ctx context.Context) error {
	entry := swarm.Name(0, 1)
	if err := errors.Join(t.swarm.Stop(entry), os.RemoveAll(folder.Dir(t.swarm.Dir(entry)).Path(folder.Isolated))); err != nil {
		return err
	}
	if _, err := t.swarm.Run(ctx, entry, ""); err != nil {
		return err
	}
	return t.waitForLinks(ctx)
}
