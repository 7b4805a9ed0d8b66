package mesh

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A State says what a link is good for.
type State string

// The states of a link.
const (
	// Joining: founded or forked, and not yet rotated by its two ends.
	Joining State = "joining"
	// Live: the neighbour is connected and has proved the current epoch. Report only these to entries.
	Live State = "live"
	// Frozen: the neighbour is silent. The port is kept.
	Frozen State = "frozen"
	// Dead: the neighbour answers, but has no epoch in common with this peer; or the link is faulty.
	Dead State = "dead"
	// Stale: the neighbour has a later epoch, so this folder is a backup or a clone.
	Stale State = "stale"
)

// LinkInfo describes a link, and holds no secret.
type LinkInfo struct {
	ID        transform.LinkID
	Side      transform.Side
	Neighbour peer.ID
	State     State
	Verified  bool
	Rotations uint64
	Epoch     transform.EpochID
	// Rotated is zero before the first rotation.
	Rotated time.Time
	// Period is the time between rotations that the two ends have settled on.
	Period time.Duration
	// Conn is the stream on which a live link's neighbour last proved its epoch.
	Conn Conn
}

// Wanted returns, sorted, the peers to which the driver should keep a stream, redialling with
// back-off. It may close a stream that it opened itself once the peer is no longer listed.
func (m *Mesh) Wanted() []peer.ID {
	now := m.now()
	var ids []peer.ID
	for _, l := range m.links {
		if !l.erased && l.verdict != Stale || l.erased && !l.shown && now.Before(l.expires) {
			ids = append(ids, l.neighbour)
		}
	}
	for _, f := range m.forks {
		if f.fork.joiner != 0 {
			ids = append(ids, f.fork.recipient)
		}
	}
	for _, s := range m.searches {
		if s.sponsor != "" {
			ids = append(ids, s.sponsor)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Links describes the links that have ports, in a stable order.
func (m *Mesh) Links() []LinkInfo {
	infos := make([]LinkInfo, 0, len(m.links))
	for _, l := range m.links {
		if l.erased {
			continue
		}
		info := LinkInfo{
			ID: l.id, Side: l.side, Neighbour: l.neighbour, State: l.state(), Verified: l.verified,
			Rotations: l.rotations, Epoch: l.machine.End().Current.ID, Period: m.period(l), Conn: l.conn,
		}
		if l.rotations > 0 {
			info.Rotated = l.rotated
		}
		infos = append(infos, info)
	}
	return infos
}

// Stale reports whether this folder is a backup or a clone: a neighbour has a later epoch, and no
// link is live. A stale peer asks for no forks, and should neither serve nor advertise.
func (m *Mesh) Stale() bool {
	stale := false
	for _, l := range m.links {
		if !l.erased && l.state() == Live {
			return false
		}
		stale = stale || !l.erased && l.verdict == Stale
	}
	return stale
}

// Warnings returns sentences for `peernode status`: a stale folder, a side with one live link or
// none, a refused request for a link, a failing disk, a neighbour's clone.
func (m *Mesh) Warnings() []string {
	if m.Stale() {
		return []string{"this folder is a backup or a clone: its neighbours have rotated past it. " +
			"Run the newest copy instead, or join with a new invite and an empty folder"}
	}
	var warnings []string
	if m.storeError != nil {
		warnings = append(warnings, describeStoreError(m.storeError))
	}
	for i := range m.searches {
		if warning := m.warnOfSide(&m.searches[i]); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	for _, l := range m.links {
		if l.copySeen {
			warnings = append(warnings, fmt.Sprintf(
				"a backup or clone of %s was refused; if its operator did not start it, ask the publisher to revoke that peer", l.neighbour))
		}
	}
	return slices.Compact(warnings)
}

func (m *Mesh) warnOfSide(s *search) string {
	live, frozen := 0, 0
	for _, l := range m.links {
		switch {
		case l.side != s.side || l.erased:
		case l.conn != 0 && m.config.Silent != nil && m.config.Silent(l.conn):
			frozen++
		case l.conn != 0: // A founder's link has its first rotation only when the other side is there too.
			live++
		case l.verdict == "":
			frozen++
		}
	}
	direction, boundary := "to", m.config.Stage
	if s.side == transform.In {
		direction, boundary = "from", m.stageOn(s.side)
	}
	place := fmt.Sprintf("%s stage %d", direction, m.stageOn(s.side))
	issue := fmt.Sprintf("run `peernode recover --boundary %d` with the recovery file", boundary)
	if m.config.Volunteer {
		issue = "ask the publisher for a new link"
	}
	if m.config.Untrained {
		issue = "that bridge is lost, since only the two stages' founders ever make one"
	}
	invite := fmt.Sprintf("--stage %d", m.stageOn(s.side))
	if m.stageOn(s.side) > 0 {
		invite += " --operator NAME"
	}
	switch {
	case live > 1, live == 1 && m.config.Volunteer:
		return ""
	case live == 1:
		return "only one live link " + place + "; to be safe from its loss, invite another holder with `peernode invite " + invite + "`"
	case frozen > 0:
		return fmt.Sprintf("no live link %s: its neighbours there are offline, and the %d kept link(s) resume when they return", place, frozen)
	case len(m.sponsors) == 0 && m.config.Untrained && m.active.IsZero():
		return "no link " + place + " yet; it waits for that stage's founder"
	case len(m.sponsors) == 0:
		return "no link " + place + ", and no other holder of this stage to ask for one: if none comes back, " + issue
	case s.refusal == ReasonNoLink:
		return "no link " + place + ": " + s.refusal.explain() + "; if no holder of this stage gets one, " + issue
	case s.refusal == ReasonUnproven:
		return "no link " + place + ": " + s.refusal.explain() + "; if that link's files are lost, " + issue
	case s.refusal != "":
		return "no link " + place + ": " + s.refusal.explain()
	}
	return "no link " + place + " yet: asking a sponsor"
}
