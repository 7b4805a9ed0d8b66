package mesh

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
)

// A rotation takes a link from every other copy of the folder. If two copies each took one side, neither could serve again.
// So a run rotates a link only after that neighbour and one on the other side have had it pinned at the same moment.

// mayRotate lets a link that was made in this run have its first rotation at once, since no copy has it.
func (l *link) mayRotate() bool { return l.cleared || !l.inherited && l.rotations == 0 }

// awaitsFirstRotation reports whether both ends have saved a link and are connected, and have yet to rotate it.
func (l *link) awaitsFirstRotation() bool { return l.state() == Joining && l.stored && l.conn != 0 }

// isStranded reports whether a link cannot become live until this peer gets one on its other side. Such a link may be forked,
// or two holders of a stage who each had only the side that the other lacks would wait for each other for ever.
func (m *Mesh) isStranded(l *link) bool {
	return l.awaitsFirstRotation() && !l.mayRotate() && m.now().Sub(m.started) > m.config.Patience &&
		!slices.ContainsFunc(m.links, func(other *link) bool { return other.side != l.side && other.conn != 0 })
}

// clearLinks runs after every input.
func (m *Mesh) clearLinks(now time.Time) {
	// For each side, the latest moment at which a neighbour there still had this run pinned.
	var in, out uint64
	unheard := false
	for _, l := range m.links {
		switch {
		case l.erased:
		case l.conn == 0:
			unheard = unheard || l.inherited && l.verdict == ""
		case l.side == transform.In:
			in = max(in, l.provedAt)
		default:
			out = max(out, l.provedAt)
		}
	}
	if in == 0 || out == 0 || !m.doubted.IsZero() {
		m.wholeSince = time.Time{}
		return
	}
	if m.wholeSince.IsZero() {
		m.wholeSince = now
	}
	// A copy may be pinned by other neighbours, who need time to say so.
	if unheard && !m.due(now, m.wholeSince.Add(hearingTime)) {
		return
	}
	for _, l := range m.links {
		opposite := in
		if l.side == transform.In {
			opposite = out
		}
		switch {
		case l.cleared || l.conn == 0:
		case opposite > l.pinnedAt:
			m.clear(l, now)
		default: // Those streams may be dead, and their neighbours may have pinned another run.
			m.askSome(l.side.Opposite(), now)
		}
	}
}

func (m *Mesh) clear(l *link, now time.Time) {
	l.cleared, m.active = true, later(m.active, now)
	if l.side == transform.In && l.putOff {
		l.putOff = false
		m.send(l.conn, Message{Kind: KindReady, Link: l.id})
	}
}

// askSome keeps a few of a side's neighbours asked.
func (m *Mesh) askSome(side transform.Side, now time.Time) {
	asked := 0
	for _, l := range m.links {
		if l.side != side || l.conn == 0 {
			continue
		}
		if !l.asking || m.due(now, l.askAt) {
			m.ask(l, m.conns[l.conn])
		}
		if asked++; asked == targetLinks {
			return
		}
	}
}

func (m *Mesh) onReady(c *conn, msg Message) {
	if l := m.byID[msg.Link]; l != nil && l.neighbour == c.peer && l.side == transform.Out && l.putOff {
		l.putOff, l.failures, l.retryAt = false, 0, time.Time{}
	}
}

// Unsure reports whether this folder may be about to hear that it is a copy. It should not advertise meanwhile.
// A folder that has never rotated a link is never unsure, since founders find each other by advertising.
func (m *Mesh) Unsure() bool {
	used := slices.ContainsFunc(m.links, func(l *link) bool { return l.inherited && !l.erased && l.rotations > 0 })
	return m.displaced != nil || !m.doubted.IsZero() || used && !m.Cleared() && m.now().Sub(m.started) < hearingTime
}

// Cleared reports whether this run may rotate some link, which shows that no other copy of the folder is in use.
func (m *Mesh) Cleared() bool {
	return slices.ContainsFunc(m.links, func(l *link) bool { return l.cleared })
}
