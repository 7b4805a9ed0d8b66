package entry

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/rig"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// One token of audit is allowed for each trafficPerAuditToken of clients'.
const trafficPerAuditToken = 50

// Every holder has room for this many tokens.
const maxDisguise = 2048

// audits runs an entry's audits in the background, as its traffic pays for them.
type audits struct {
	entry *Entry
	// traffic and spent are in tokens. An audit that finds a fault overdraws, and later ones wait until that is made up.
	traffic, spent atomic.Int64
	// capacity is the room that the latest client's session asked for, which an audit asks for too.
	capacity atomic.Int64
	// version is that session's too, so that versions are audited as often as they are used.
	version             atomic.Pointer[cid.Cid]
	done, disagreements atomic.Int64
	urgent              atomic.Bool
	wake                backoff.Nudge

	mu      sync.Mutex // held for a whole audit
	auditor *audit.Auditor
	decoys  decoys
}

func newAudits(e *Entry) *audits {
	m := e.self.Manifest
	return &audits{entry: e, wake: backoff.NewNudge(), auditor: audit.New(audit.ToleranceFor(m.Quant)), decoys: decoys{codec: e.codec, config: m.Config}}
}

func (a *audits) noteSession(tokens, capacity int, version cid.Cid) {
	a.version.Store(&version)
	a.traffic.Add(int64(tokens))
	a.capacity.Store(int64(capacity))
	a.wake.Send()
}

// noteDisagreement has the next audit start as soon as no earlier one is overdrawn.
func (a *audits) noteDisagreement() {
	a.disagreements.Add(1)
	a.urgent.Store(true)
	a.wake.Send()
}

// disguise returns the room to ask for in a session of so many tokens, so that it does not stand out.
func (a *audits) disguise(tokens int) int {
	return max(tokens, min(int(a.capacity.Load()), maxDisguise))
}

func (a *audits) run(ctx context.Context) {
	if hook := rig.From(ctx).Auditor; hook != nil {
		hook(a.once)
		return
	}
	var forgone int64
	for backoff.Sleep(ctx, time.Minute, a.wake) {
		a.entry.isolation.expire()
		// What could not be spent, for want of a second route, is not saved up without limit.
		forgone = max(forgone, a.allowance()-20*maxDecoyTokens)
		for a.allowance()-forgone >= 2*maxDecoyTokens || a.allowance() >= 0 && a.urgent.Swap(false) {
			// An audit that followed every session at once would be easy to tell from one.
			if !backoff.Sleep(ctx, rand.N(2*time.Second), nil) {
				return
			}
			if _, err := a.once(ctx); err != nil {
				a.entry.log.Debug("an audit was not completed", "error", err)
				break
			}
		}
	}
}

func (a *audits) allowance() int64 { return a.traffic.Load()/trafficPerAuditToken - a.spent.Load() }

// once audits the base model if the latest session's version has no second route.
func (a *audits) once(ctx context.Context) (audit.Finding, error) {
	if version := a.version.Load(); version != nil && version.Defined() {
		if finding, err := a.answers(ctx, *version); finding.Compared {
			return finding, err
		}
	}
	return a.answers(ctx, cid.Undef)
}

func (a *audits) answers(ctx context.Context, version cid.Cid) (audit.Finding, error) {
	return a.compare(probe{
		need: need{version: version},
		run:  func(route routing.Route, d *decoy) (audit.Trace, error) { return a.trace(ctx, route, version, d) },
		settle: func(route routing.Route, _ *decoy) (bool, error) {
			a.spent.Add(int64(len(a.entry.self.Manifest.Canary.Prompt)))
			return a.entry.runCanary(ctx, route)
		},
	})
}

// A probe is one kind of audit.
type probe struct {
	need
	// suspect may be empty.
	suspect peer.ID
	run     func(routing.Route, *decoy) (audit.Trace, error)
	// settle judges a route by itself, where no two agree.
	settle func(routing.Route, *decoy) (bool, error)
}

// compare runs one decoy on two routes, and on more if they differ.
func (a *audits) compare(p probe) (audit.Finding, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.entry
	if err := e.disk.check(); err != nil {
		return audit.Finding{}, err
	}
	self, holders := e.usable(p.need, nil)
	var decoy *decoy
	finding, err := a.auditor.Audit(audit.Ring{
		Entry: self, Stages: len(e.self.Manifest.Stages), Holders: holders, Operators: e.holders.operators(), Suspect: p.suspect,
		Run: func(route routing.Route) (audit.Trace, error) {
			if decoy == nil {
				decoy = a.decoys.next()
			}
			a.spent.Add(int64(len(decoy.prompt) + decoy.steps))
			trace, err := p.run(route, decoy)
			if errors.Is(err, links.ErrNotFinite) {
				return nil, nil
			}
			return trace, err
		},
		Canary: func(route routing.Route) (bool, error) { return p.settle(route, decoy) },
	})
	// A holder that hangs up on every audit is never blamed, but it loses its traffic.
	if hop, ok := errors.AsType[*hopError](err); ok && (!p.trains || !isNoRoom(err)) { // A rehearsal needs room beside the run.
		e.suspicion.strike(hop.suspects, time.Now())
	}
	if !finding.Compared {
		return finding, err
	}
	a.done.Add(1)
	if finding.Agreed {
		a.decoys.keep(decoy.frames)
	} else {
		a.disagreements.Add(1)
		e.isolation.act(finding)
	}
	return finding, err
}

// trace is a session like any other: a prefill, then a few tokens at a time. The first route to finish fixes the answer for the rest.
func (a *audits) trace(ctx context.Context, route routing.Route, version cid.Cid, d *decoy) (audit.Trace, error) {
	e := a.entry
	l, err := e.openLap(ctx, route, version, a.disguise(len(d.prompt)+d.steps), nil)
	if err != nil {
		return nil, err
	}
	defer l.close(false)
	text, frames := slices.Clone(d.prompt), slices.Clone(d.frames)
	sampler, head := sample.New(sample.Params{Temperature: 1, TopK: 20, Seed: rand.Uint64()}), e.stage.NewHead()
	var trace audit.Trace
	for sent := 0; ; sent++ {
		states, err := l.await(text, len(d.prompt)-1+len(trace))
		if err != nil {
			return nil, err
		}
		trace = slices.AppendSeq(trace, slices.Chunk(slices.Clone(states), e.self.Manifest.Config.Width))
		if len(trace) > d.steps {
			d.frames = frames
			return trace, nil
		}
		if sent == len(frames) {
			logits, err := head.Logits(trace[len(trace)-1])
			if err != nil {
				return nil, err
			}
			token, err := sampler.Pick(logits, len(text))
			if err != nil {
				return nil, err
			}
			frames = append(frames, append([]int32{token}, a.decoys.guesses(d.steps-len(trace))...))
		}
		text = append(text, frames[sent]...)
	}
}
