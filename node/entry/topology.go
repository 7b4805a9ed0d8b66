package entry

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// topology is the ring as this entry sees it: the holders that report here, less those that may not be used.
type topology struct {
	self      peer.ID
	revision  *revision.Revision
	manifest  *manifest.Manifest
	members   *roster.Roster
	approvals *approvals.Service
	stage     *stage.Stage
	links     *links.Links
	holders   *holders
	isolation *isolation
}

// unusable says why a holder can have no sessions, whatever its links.
func (t *topology) unusable(h holder) string { return t.unusableUnder(t.revision, h) }

func (t *topology) unusableUnder(r *revision.Revision, h holder) string {
	switch {
	case !t.members.Leased(h.ID):
		return "it has no current lease"
	case t.isolation.hasHolder(h.ID) && !t.manifest.InRing(h.Stage):
		return isolatedSeatReason
	case t.isolation.hasHolder(h.ID):
		return isolatedReason
	case !t.approvals.Admits(h.Stage, h.ID):
		return control.Unapproved.Explain()
	case !h.report.Ready:
		return h.report.Phase.Explain()
	case slices.Contains(h.report.Declined, r.ID):
		return fmt.Sprintf("its operator has not agreed to the lower pay of revision %d", r.Number)
	case !slices.Contains(h.report.Revisions, r.ID):
		return fmt.Sprintf("it does not have revision %d yet", r.Number)
	}
	return ""
}

// Usable implements session.Topology.
func (t *topology) Usable() (self routing.Holder, usable []session.Holder) {
	_, isolatedLinks := t.isolation.counts()
	for _, h := range t.holders.snapshot() {
		if !t.manifest.InRing(h.Stage) || t.unusable(h) != "" {
			continue
		}
		candidate := routing.Holder{ID: h.ID, Stage: h.Stage, Speed: h.report.Speed, Sessions: h.sessions, Links: h.report.Links}
		if isolatedLinks > 0 {
			candidate.Links = slices.DeleteFunc(slices.Clone(candidate.Links), func(l routing.Link) bool { return t.isolation.hasLink(l.ID) })
		}
		usable = append(usable, session.Holder{Holder: candidate, Trains: h.report.Trains, Versions: h.report.Versions, Quiet: h.quiet})
	}
	return routing.Holder{ID: t.self, Speed: t.stage.Capacity().Speed, Links: t.links.Report()}, usable
}

// Operators implements session.Topology.
func (t *topology) Operators() audit.Operators { return t.holders.operators() }

// followLinks passes changes in the entry's own links on to whoever waits for a route.
func (t *topology) followLinks(ctx context.Context) {
	for backoff.Sleep(ctx, time.Hour, t.links.Changed) {
		t.holders.touch()
	}
}

// otherEntries returns those that are connected, in order of ID.
func otherEntries(members *roster.Roster) []peer.ID {
	return slices.Sorted(slices.Values(members.Connected(custody.Member.IsEntry)))
}
