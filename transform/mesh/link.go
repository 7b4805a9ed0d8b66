package mesh

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A link is one end of a link, in any part of its life: a fork being made (fork is set), a fork
// waiting in memory for its first rotation (not yet stored), a stored link, or an erased one.
type link struct {
	id        transform.LinkID
	side      transform.Side
	neighbour peer.ID
	machine   *transform.Link // nil in a fork that has not yet copied its parent
	fork      *fork
	handed    bool // came from a sponsor
	inherited bool // was in the folder at the start
	stored    bool
	erased    bool
	expires   time.Time // unless it is stored by then

	verified, shown bool
	rotations       uint64
	rotated, steady time.Time
	served          []transform.EpochID
	saveAt          time.Time

	conn        Conn      // on which the neighbour last proved its epoch
	changed     time.Time // when conn last changed
	verdict     State     // Dead or Stale, until the neighbour proves otherwise
	reported    State
	faultyUntil time.Time // while it is set, this end disowns the link
	copySeen    bool
	pace        Pace // the neighbour's

	// pinnedAt and provedAt are the moments at which a stream to the neighbour was last settled, and last had a proof.
	pinnedAt, provedAt uint64
	cleared            bool // this run may rotate it
	putOff             bool // its last offer was refused unseen

	asking bool // an Ask is unanswered
	asks   int
	askAt  time.Time

	offered  time.Time // of the rotation under way, until it is accepted
	deadline time.Time // of the rotation under way
	failures int
	retryAt  time.Time
	hurried  bool // its next rotation does not wait for the period
	offers   limiter
}

func (m *Mesh) add(r Record) *link {
	now := m.now()
	// A link that has never rotated is silent from now, and a clock that was set back must not stop one.
	if r.Rotated.IsZero() || r.Rotated.After(now) {
		r.Rotated, r.Steady = now, now
	}
	l := &link{
		id: r.End.Link, side: r.End.Side, neighbour: r.Neighbour, erased: r.End.Erased(),
		verified: r.Verified, shown: r.Shown && r.End.Erased(), rotations: r.End.Rotations, rotated: r.Rotated, steady: r.Steady,
		changed: now, expires: now.Add(m.forkExpiry()), pinnedAt: m.moment,
	}
	l.machine = transform.Resume(r.End, m.config.Rand, func(end transform.End) error { return m.save(l, end) })
	m.links = append(m.links, l)
	m.byID[l.id] = l
	return l
}

func (l *link) state() State {
	switch {
	case l.verdict != "":
		return l.verdict
	case l.rotations == 0:
		return Joining
	case l.conn == 0:
		return Frozen
	}
	return Live
}

// unclaimed reports whether the link is a fork that this peer made for a joiner who has yet to rotate it.
func (l *link) unclaimed() bool { return !l.stored && !l.handed }

// seeksProof reports whether the link has anything to ask its neighbour.
func (l *link) seeksProof() bool { return !l.shown && l.faultyUntil.IsZero() }

// usable reports whether the link works, or has not been silent for long enough to need replacing.
func (m *Mesh) usable(l *link, now time.Time) bool {
	if l.erased || l.verdict != "" {
		return false
	}
	return l.conn != 0 || !m.due(now, l.changed.Add(m.config.Patience))
}

func (m *Mesh) report(l *link) {
	if state := l.state(); state != l.reported && !l.erased {
		l.reported = state
		m.event(EventState, l, describeState(state))
	}
}

func (m *Mesh) save(l *link, end transform.End) error {
	r := Record{End: end, Neighbour: l.neighbour, Verified: l.verified, Rotated: l.rotated, Steady: l.steady, Shown: l.shown}
	if end.Rotations != l.rotations {
		r.Rotated, r.Steady = m.stamp(l)
	}
	err := m.config.Store.Save(r)
	l.stored = l.stored || err == nil
	l.saveAt = m.now().Add(m.config.Patience)
	m.noteStore(l.id, err)
	return err
}

// resave stores a change made outside a rotation. A failure is reported by save and retried by tend.
func (m *Mesh) resave(l *link) { _ = l.machine.Save() }

func (m *Mesh) noteStore(id transform.LinkID, err error) {
	if err != nil && m.storeError == nil {
		m.host.Event(Event{Kind: EventStore, Link: id, Detail: describeStoreError(err)})
	}
	m.storeError = err
}

// serve brings the host's ports into line with the link's: new epochs first, then old ones go.
func (m *Mesh) serve(l *link) {
	var serving []transform.EpochID
	if l.stored && !l.erased {
		for _, epoch := range l.machine.End().Epochs() {
			if serving = append(serving, epoch.ID); !slices.Contains(l.served, epoch.ID) {
				m.host.Serve(l.id, l.side, l.neighbour, epoch.ID, epoch.Port)
			}
		}
	}
	for _, epoch := range l.served {
		if !slices.Contains(serving, epoch) {
			m.host.Retire(l.id, epoch)
		}
	}
	l.served = serving
}

func (m *Mesh) bind(l *link, c *conn) {
	if l.conn != c.id {
		l.conn, l.changed = c.id, m.now()
	}
	m.moment++
	l.verdict, l.asks, l.provedAt, m.heard = "", 0, m.moment, true
}

// unbind freezes a link until its neighbour proves its epoch again.
func (m *Mesh) unbind(l *link) {
	if l.conn != 0 {
		l.conn, l.changed = 0, m.now()
		l.asking, l.askAt = false, time.Time{}
	}
	l.machine.Abort()
}

func (m *Mesh) ask(l *link, on ...*conn) {
	ask := l.machine.Ask()
	for _, c := range on {
		m.sendStep(l, c.id, &ask)
	}
	l.asking = true
	l.askAt = m.after(m.backoff(l.asks+3, 10*m.config.Patience))
	l.asks++
}

// tend runs one link's timers, all but the one that starts a rotation.
func (m *Mesh) tend(l *link, now time.Time) {
	if l.stored && l.machine.Unsaved() && m.due(now, l.saveAt) {
		m.resave(l)
		m.wake(l.saveAt)
	}
	if !l.faultyUntil.IsZero() && m.due(now, l.faultyUntil) {
		l.faultyUntil = time.Time{}
		replaces := func(other *link) bool { return other.side == l.side && other.verified && other.conn != 0 }
		if slices.ContainsFunc(m.links, replaces) {
			l.faultyUntil = m.after(m.forkExpiry())
		}
	}
	switch {
	case l.conn == 0 || m.hasJob(l):
	case l.machine.Rotating():
		if m.due(now, l.deadline) {
			m.event(EventRefused, l, "a rotation timed out")
			m.unbind(l)
		}
	case l.side == transform.In:
		if m.due(now, later(l.rotated, l.changed).Add(2*m.period(l)+m.timeout())) {
			m.unbind(l)
		}
	}
	if l.conn == 0 && l.seeksProof() {
		if conns := m.byPeer[l.neighbour]; len(conns) > 0 && m.due(now, l.askAt) {
			m.ask(l, conns...)
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
