package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Status describes the peer now.
func (n *Node) Status() Status {
	s := stoppedStatus(n.self, n.inForce())
	s.Updated, s.Addrs = time.Now().UTC(), n.host.Contact().Dialable()
	s.Reach = string(n.host.Reach())
	parts := n.parts()
	if parts.seat != nil {
		s.Device, s.Speed = parts.device, parts.seat.Speed()
	} else if parts.links != nil {
		n.describeLinks(&s, parts)
		capacity := parts.stage.Capacity()
		s.Device, s.CacheTokens = parts.device, parts.stage.Room()
		s.Speed, s.CacheTokensUsed = capacity.Speed, s.CacheTokens-capacity.FreeTokens
		for _, v := range parts.adapters.Served() {
			if v.Weights == parts.adapters.Weights {
				s.Versions = append(s.Versions, v.Name)
			}
		}
	}
	n.describeRefreshes(&s, parts)
	if n.rounds != nil {
		s.Rounds = n.rounds.Status()
	}
	totals := n.ledger.Totals()
	s.Tokens, s.Earned, s.Spent = totals.Served, totals.Earned, totals.Spent
	if n.ctx.Err() != nil {
		if err := n.Err(); err != nil {
			s.Why, s.Failed = "it stopped: "+printable.Line(err.Error()), true
		}
		return s.stopped()
	}
	if standing, err := n.members.Standing(n.self.ID); err == nil {
		s.LeaseEnds = standing.LeaseEnds
	}
	for _, id := range n.members.Connected(custody.Member.IsEntry) {
		s.Entries = append(s.Entries, id.String())
	}
	slices.Sort(s.Entries)
	if n.holder != nil {
		s.Why, s.Passing = n.describeHolder(&s, parts)
	} else {
		s.Why, s.Passing = n.describeEntry(&s, parts)
	}
	n.describeRevisions(&s)
	n.describeRoll(&s)
	n.warnOfLoneHolders(&s)
	s.Warnings = append(s.Warnings, n.dir.Lapses()...)
	if n.holder != nil && n.dir.IsFull() { // An entry stops serving, and says so.
		s.Warnings = append(s.Warnings, "it saves no receipts and its links may not rotate, since "+diskFull)
	}
	s.Running, s.Serving = true, s.Why == ""
	return s
}

func (n *Node) describeLinks(s *Status, parts serving) {
	view, rtts := parts.links.View(), map[transform.LinkID]time.Duration{}
	for _, link := range parts.links.Report() {
		rtts[link.ID] = link.RTT
	}
	s.Warnings = append(s.Warnings, view.Warnings...)
	for _, link := range view.Links {
		if view.IsCut(link.ID) {
			link.State = mesh.Frozen
		}
		s.Links = append(s.Links, LinkStatus{
			ID: link.ID.String(), Side: string(link.Side), Peer: link.Neighbour.String(), State: string(link.State), Verified: link.Verified,
			Rotations: link.Rotations, Epoch: link.Epoch.String(), PeriodSeconds: link.Period.Seconds(), RTTSeconds: rtts[link.ID].Seconds(),
		})
	}
}

// ownReason is why a peer is not serving, as far as that lies with itself.
func (n *Node) ownReason(parts serving) (why string, passing bool) {
	h := n.stateOf(n.inForce())
	decline, lacks := n.explainDecline(h.Revision), h.weights == nil || parts.last == nil
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.draining:
		return "it is finishing its sessions before it leaves", true
	case decline != "":
		return decline, false
	case lacks && !h.progressed.IsZero() && time.Since(h.progressed) > stallPatience:
		return fmt.Sprintf("it was %s, but no chunk has come for over %s; check this machine's connection, and it goes on by itself", h.doing, stallPatience), false
	case lacks:
		return "it is " + h.doing, !h.stalled
	case parts.seat != nil:
	case parts.links.View().Stale:
		return "this folder is a stale copy (a backup or a clone), which its neighbours refuse; run the newest copy, or join with a new invite and a new --dir", false
	}
	return "", false
}

func (n *Node) describeEntry(s *Status, parts serving) (why string, passing bool) {
	if why, passing = n.ownReason(parts); parts.entry == nil {
		return why, passing
	}
	holders, gap := parts.entry.Ring()
	s.Failovers, s.Drafter = parts.entry.Failovers(), (*DrafterStatus)(parts.entry.Drafter())
	s.Sessions, s.Audits = parts.entry.Sessions(), new(AuditStatus(parts.entry.Audits()))
	if a := s.Audits; a.Disagreements > 0 && a.IsolatedHolders+a.IsolatedLinks == 0 && n.self.IsOwn() {
		s.Warnings = append(s.Warnings, "routes have disagreed and nobody could be blamed; audits need three operators at the faulty stage, and two at each other, so invite more")
	}
	for _, h := range holders {
		s.Holders = append(s.Holders, HolderStatus{Peer: h.ID.String(), Operator: h.Operator, Stage: h.Stage, Seat: seatName(n.self.Manifest, h.Stage), Speed: h.Speed, Sessions: h.Sessions, Links: h.Links, Unused: h.Unused})
	}
	if why == "" && gap != nil {
		why = gap.Error()
		if broken, ok := errors.AsType[*routing.Gap](gap); ok && (!n.self.IsOwn() || n.self.Manifest.Untrained && !broken.Unlinked) {
			why = n.explainGap(broken)
		}
	}
	return why, passing
}

func (n *Node) describeHolder(s *Status, parts serving) (why string, passing bool) {
	s.Sessions = n.holder.Sessions()
	standing := n.holder.Standing()
	own, passing := n.ownReason(parts)
	isLive := func(side transform.Side) bool { // A founder's link is still joining while the other side is missing.
		return slices.ContainsFunc(parts.links.View().Pins, func(pin mesh.Pin) bool { return pin.Side == side })
	}
	lacks := func(side transform.Side) bool {
		return !slices.ContainsFunc(s.Links, func(l LinkStatus) bool { return l.Side == string(side) && l.State == string(mesh.Live) && l.Verified })
	}
	const askAround = "it keeps asking for one, so if that lasts, run `peernode doctor` here, and tell the publisher"
	gap, inForce := standing.Gap, n.inForce()
	shard := folder.ShardOf(inForce)
	switch {
	case len(standing.Entries) > 0 && !n.approvals.IsSettled():
		return n.whyUnapproved()
	case parts.links == nil && s.Seat == "" && passing && gap != nil && *gap == routing.Gap{Stage: s.Stage} && !n.dir.Has(shard) && !n.isReceiving():
		why = fmt.Sprintf("it is waiting for another holder of stage %d to give it %s, and none is available; %s", s.Stage, shard, n.lastResort(inForce, shard))
	case own != "" && (parts.links != nil || parts.seat != nil || len(standing.Entries) > 0):
		return own, passing
	case len(standing.Entries) == 0 && standing.Trouble != nil:
		why = "it has no entry (stage 0): " + printable.Line(standing.Trouble.Error())
		if wire.CodeOf(standing.Trouble) == "" { // A refusal has its own remedy.
			why += "; it keeps trying, so check this machine's connection, and give --peer if the publisher has moved the entry"
		}
	case len(standing.Entries) == 0:
		why = "it is looking for an entry (stage 0)"
	case !n.members.Leased(n.self.ID):
		why = "it has no current lease; if this lasts, check this machine's clock and the entry's"
	case parts.seat != nil && !parts.seat.HasShare():
		return parts.seat.whyNoShare()
	case len(standing.Unused) == len(standing.Entries):
		why = "the entry does not use it: " + strings.Join(standing.Unused, "; ")
	case gap != nil && !gap.Unlinked && gap.Stage != s.Stage:
		why = n.explainGap(gap)
	case parts.seat != nil && !standing.OnCycle:
		return "an entry is checking its share", true
	case parts.seat != nil:
	case lacks(transform.In) && !standing.OnCycle && (!isLive(transform.In) || isLive(transform.Out)): // Nothing is verified while the other side has a gap.
		why = fmt.Sprintf("it has no live, verified link from stage %d; %s", s.Stage-1, askAround)
	case lacks(transform.Out) && !standing.OnCycle:
		why = fmt.Sprintf("it has no live, verified link to stage %d; %s", (s.Stage+1)%s.Stages, askAround)
	case gap != nil && gap.Unlinked:
		why = n.explainGap(gap)
	case !standing.OnCycle:
		why = "its neighbours have no links that lead on to an entry; it is looking for others, so if that lasts, tell the publisher"
	case lacks(transform.In) || lacks(transform.Out):
		return "an entry is verifying its links", true
	}
	return why, false
}
