package entry

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// One token of audit is allowed for each trafficPerAuditToken of clients'.
const trafficPerAuditToken = 50

// auditCounts are for all of an entry's revisions together.
type auditCounts struct {
	// traffic and spent are in tokens. An audit that finds a fault overdraws, and later ones wait until that is made up.
	traffic, spent      atomic.Int64
	done, disagreements atomic.Int64
}

// audits runs an entry's audits in the background, as its traffic pays for them.
type audits struct {
	router    *session.Router
	prober    *prober
	isolation *isolation
	disk      *disk
	log       *slog.Logger

	*auditCounts
	// isInForce keeps a revision that is pending or replaced from spending the allowance.
	isInForce func() bool
	// version is the latest session's, so that versions are audited as often as they are used.
	version atomic.Pointer[cid.Cid]
	urgent  atomic.Bool
	wake    backoff.Nudge

	mu      sync.Mutex // held for a whole audit
	auditor *audit.Auditor
	prompts auditPrompts
}

func (a *audits) noteSession(tokens, capacity int, version cid.Cid) {
	a.version.Store(&version)
	a.traffic.Add(int64(tokens))
	a.prober.capacity.Store(int64(capacity))
	a.wake.Send()
}

// noteDisagreement has the next audit start as soon as no earlier one is overdrawn.
func (a *audits) noteDisagreement() {
	a.disagreements.Add(1)
	a.urgent.Store(true)
	a.wake.Send()
}

func (a *audits) run(ctx context.Context) {
	var forgone int64
	for backoff.Sleep(ctx, time.Minute, a.wake) {
		a.isolation.expire()
		// What could not be spent, for want of a second route, is not saved up without limit.
		forgone = max(forgone, a.allowance()-20*maxAuditTokens)
		for a.isInForce() && (a.allowance()-forgone >= 2*maxAuditTokens || a.allowance() >= 0 && a.urgent.Swap(false)) {
			// An audit that followed every session at once would be easy to tell from one.
			if !backoff.Sleep(ctx, rand.N(2*time.Second), nil) {
				return
			}
			if _, err := a.once(ctx); err != nil {
				a.log.Debug("an audit was not completed", "error", err)
				break
			}
		}
	}
}

func (a *audits) allowance() int64 { return a.traffic.Load()/trafficPerAuditToken - a.spent.Load() }

// Audit runs one audit now.
func (e *Entry) Audit(ctx context.Context) (audit.Finding, error) {
	return e.lineup.current().audits.once(ctx)
}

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
	return a.compare(auditKind{
		need: session.Need{Version: version},
		run: func(route routing.Route, prompt *auditPrompt) (audit.Trace, error) {
			return a.trace(ctx, route, version, prompt)
		},
		settle: func(route routing.Route, _ *auditPrompt) (bool, error) {
			a.spent.Add(int64(len(a.prober.canary.Prompt)))
			return a.prober.runCanary(ctx, route)
		},
	})
}

// An auditKind says how to audit: by answers, or by gradients.
type auditKind struct {
	need session.Need
	// suspect may be empty.
	suspect peer.ID
	run     func(routing.Route, *auditPrompt) (audit.Trace, error)
	// settle judges a route by itself, where no two agree.
	settle func(routing.Route, *auditPrompt) (bool, error)
}

// compare runs one prompt on two routes, and on more if they differ.
func (a *audits) compare(kind auditKind) (audit.Finding, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.disk.check(); err != nil {
		return audit.Finding{}, err
	}
	self, holders := a.router.Candidates(kind.need, nil)
	var prompt *auditPrompt
	finding, err := a.auditor.Audit(audit.Ring{
		Entry: self, Stages: a.router.Stages, Holders: holders, Operators: a.router.Topology.Operators(), Suspect: kind.suspect,
		Run: func(route routing.Route) (audit.Trace, error) {
			if prompt == nil {
				prompt = a.prompts.next()
			}
			a.spent.Add(int64(len(prompt.tokens) + prompt.steps))
			trace, err := kind.run(route, prompt)
			if errors.Is(err, links.ErrNotFinite) {
				return nil, nil
			}
			return trace, err
		},
		Canary: func(route routing.Route) (bool, error) { return kind.settle(route, prompt) },
	})
	// A holder that hangs up on every audit is never blamed, but it loses its traffic.
	if fault, ok := errors.AsType[*session.Fault](err); ok && (!kind.need.Trains || roomOf(err) == session.Unrelated) { // The run itself may fill a stage.
		a.router.Suspect(fault.Suspects...)
	}
	if !finding.Compared {
		return finding, err
	}
	a.done.Add(1)
	if finding.Agreed {
		a.prompts.keep(prompt.frames)
	} else {
		a.disagreements.Add(1)
		a.isolation.act(finding)
	}
	return finding, err
}

// trace is a session like any other: a prefill, then a few tokens at a time. The first route to finish fixes the answer for the rest.
func (a *audits) trace(ctx context.Context, route routing.Route, version cid.Cid, prompt *auditPrompt) (audit.Trace, error) {
	end := len(prompt.tokens) + prompt.steps
	probe, err := a.prober.open(ctx, route, version, len(prompt.tokens), end)
	if err != nil {
		return nil, err
	}
	defer probe.close(false)
	state, err := probe.await(prompt.tokens)
	if err != nil {
		return nil, err
	}
	trace, frames, width := audit.Trace{slices.Clone(state)}, slices.Clone(prompt.frames), len(state)
	sampler, head := sample.New(sample.Params{Temperature: 1, TopK: 20, Seed: rand.Uint64()}), a.prober.stage.NewHead()
	send := func(frame tree.Frame, rows []int) error {
		a.spent.Add(int64(len(frame.Tokens) - len(rows)))
		states, err := probe.step(frame)
		if err != nil {
			return err
		}
		for _, row := range rows {
			trace = append(trace, slices.Clone(states[row*width:][:width]))
		}
		return nil
	}
	var builder tree.Builder
	builder.Reset(len(prompt.tokens))
	for sent := 0; len(trace) <= prompt.steps; sent++ {
		if sent == len(frames) {
			logits, err := head.Logits(trace[len(trace)-1])
			if err != nil {
				return nil, err
			}
			token, err := sampler.Pick(logits, builder.Len())
			if err != nil {
				return nil, err
			}
			frames = append(frames, append([]int32{token}, a.prompts.guesses(prompt.steps-len(trace))...))
		}
		if err := a.prompts.disguise(&builder, frames[sent], end, probe.branches, send); err != nil {
			return nil, err
		}
	}
	prompt.frames = frames
	return trace, nil
}
