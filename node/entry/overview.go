package entry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

// An Overview is what an entry knows of the ring beyond its own links.
type Overview struct {
	// Links are those that each holder reports.
	Links map[peer.ID][]routing.Link
	// Routes are those of the sessions in progress, canaries and audits included.
	Routes []routing.Route
}

// Overview returns the ring as it is now. The caller must not change it.
func (e *Entry) Overview() Overview {
	o := Overview{Links: map[peer.ID][]routing.Link{}}
	for _, h := range e.holders.snapshot() {
		o.Links[h.ID] = h.report.Links
	}
	e.holders.mu.Lock()
	defer e.holders.mu.Unlock()
	for _, r := range e.holders.reservations {
		o.Routes = append(o.Routes, r.route)
	}
	return o
}

// RouteAmong returns the fastest route through the holders that allowed accepts, or an error that wraps a *routing.Gap.
func (e *Entry) RouteAmong(allowed func(peer.ID) bool) (routing.Route, error) {
	return e.lineup.current().failover.routeAmong(allowed)
}

// CheckVersion says why a session on a tuned version would find no route now.
func (e *Entry) CheckVersion(id cid.Cid) error { return e.lineup.current().failover.checkVersion(id) }

// Sessions counts the answers and training runs that are in progress or queued.
func (e *Entry) Sessions() int { return e.gate.busy() }

// Failovers counts the routes that have failed under a session.
func (e *Entry) Failovers() int64 { return e.failovers.Load() }

// AuditState sums up an entry's audits since it started.
type AuditState struct {
	// Disagreements also counts those in answers that clients had computed on several routes.
	Audits, Disagreements          int
	Tokens, Traffic                int64
	IsolatedHolders, IsolatedLinks int
}

// Audits returns the audits so far.
func (e *Entry) Audits() AuditState {
	a := &e.auditCounts
	state := AuditState{Audits: int(a.done.Load()), Disagreements: int(a.disagreements.Load()), Tokens: a.spent.Load(), Traffic: a.traffic.Load()}
	state.IsolatedHolders, state.IsolatedLinks = e.isolation.counts()
	return state
}

// A HolderState is a holder as this entry sees it.
type HolderState struct {
	custody.Member
	Speed    float64
	Sessions int
	Links    int
	// Unused says why no route can go through it. Fit says that the reason, if any, is only its links or a gap elsewhere.
	Unused string
	Fit    bool
	// Silent says that it did not answer at the last sounding.
	Silent bool
}

// Ring returns the holders that report here, and why there is no route if there is none.
func (e *Entry) Ring() ([]HolderState, error) {
	s := e.lineup.current()
	ring := e.holders.answering(s.failover.router)
	onCycle, _ := ring.Cycles()
	_, err := ring.Fastest()
	var states []HolderState
	for _, h := range e.holders.snapshot() {
		state := HolderState{Member: h.Member, Speed: h.report.Speed, Sessions: h.sessions, Links: len(h.report.Links), Unused: s.topology.unusable(h)}
		if gap := gapOf(err); h.report.Phase == control.Downloading && gap != nil && *gap == (routing.Gap{Stage: h.Stage}) {
			state.Unused = control.NoSource.Explain() // It learns that only when its request times out.
		}
		if state.Silent = h.channel.Silent(); state.Silent {
			state.Unused = "it has gone silent"
		}
		switch state.Fit = state.Unused == ""; {
		case state.Unused == control.NoShare.Explain():
			state.Unused, _ = s.Seats.whyUnused(h)
		case !state.Fit || onCycle[h.ID] || s.Seats.uses(h):
		case !s.topology.manifest.InRing(h.Stage):
			state.Unused, state.Fit = s.Seats.whyUnused(h)
		default:
			state.Unused = whyOffCycle(h, s.failover.router.Stages, gapOf(err))
		}
		states = append(states, state)
	}
	return states, cmp.Or(e.disk.check(), s.Seats.check(), s.failover.canaries.annotate(err))
}

func gapOf(err error) *routing.Gap {
	gap, _ := errors.AsType[*routing.Gap](err)
	return gap
}

// whyOffCycle tells a holder's own want of links from a gap that is no fault of its.
func whyOffCycle(h holder, stages int, gap *routing.Gap) string {
	lacks := func(side transform.Side) bool {
		return !slices.ContainsFunc(h.report.Links, func(l routing.Link) bool { return l.Side == side })
	}
	switch {
	case gap != nil && !gap.Unlinked:
		return fmt.Sprintf("it waits for a holder of stage %d", gap.Stage)
	case lacks(transform.In):
		return fmt.Sprintf("it has no live link from stage %d", h.Stage-1)
	case lacks(transform.Out):
		return fmt.Sprintf("it has no live link to stage %d", (h.Stage+1)%stages)
	case gap != nil:
		return fmt.Sprintf("it waits for a link to stage %d", gap.Stage)
	}
	return "its neighbours have no links that lead on to this entry"
}
