package mesh

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

type conn struct {
	id    Conn
	peer  peer.ID
	stage int
	// run is the other end's, once it has proved an epoch. pinned says that this peer has pinned its key to that run,
	// and welcomed that this run has the other end's.
	run              string
	pinned, welcomed bool
	// dropAt is set once the other end has shown an older epoch.
	dropAt time.Time
}

func (c *conn) suspect() bool { return !c.dropAt.IsZero() }

func (m *Mesh) connect(id Conn, from peer.ID, stage int) {
	if id == 0 || m.conns[id] != nil {
		return
	}
	if from == m.config.Self {
		m.host.Drop(id, "the peer has this peer's own key: one of the two folders is a copy")
		return
	}
	if others := m.byPeer[from]; len(others) >= maxConnsPerPeer {
		idle := slices.IndexFunc(others, func(c *conn) bool { return !m.proven(c) })
		m.drop(others[max(idle, 0)], "the peer has too many streams")
	}
	c := &conn{id: id, peer: from, stage: stage}
	m.conns[id] = c
	m.byPeer[from] = append(m.byPeer[from], c)
	m.askAll(c)
}

// askAll has live links ask as well: that is how a clone is noticed, and a neighbour that has restarted.
func (m *Mesh) askAll(c *conn) {
	for _, l := range m.links {
		if l.neighbour == c.peer && l.seeksProof() {
			l.asks = 0
			m.ask(l, c)
		}
	}
}

func (m *Mesh) disconnect(id Conn) {
	c := m.conns[id]
	if c == nil {
		return
	}
	delete(m.conns, id)
	if m.byPeer[c.peer] = without(m.byPeer[c.peer], c); len(m.byPeer[c.peer]) == 0 {
		delete(m.byPeer, c.peer)
	}
	m.suspect = without(m.suspect, c)
	for _, l := range m.links {
		if l.conn == id {
			m.unbind(l)
		} else if l.neighbour == c.peer && l.side == transform.Out && c.settled() {
			l.machine.Abort() // A step may have been lost with that stream.
		}
		if l.neighbour == c.peer && !slices.ContainsFunc(m.byPeer[c.peer], (*conn).settled) {
			l.cleared = false
		}
	}
	for _, f := range slices.Clone(m.forks) {
		if f.conn == id || f.fork.joiner == id {
			m.failFork(f, ReasonFailed)
		}
	}
	for i := range m.searches {
		if s := &m.searches[i]; s.conn == id {
			m.failSearch(s, ReasonFailed)
		}
	}
}

func (m *Mesh) drop(c *conn, reason string) {
	m.disconnect(c.id)
	m.host.Drop(c.id, reason)
}

func (m *Mesh) send(id Conn, msg Message) {
	if m.conns[id] != nil {
		m.host.Send(id, msg)
	}
}

// proven reports whether the other end has proved the current epoch of some link.
func (m *Mesh) proven(c *conn) bool {
	return slices.ContainsFunc(m.links, func(l *link) bool { return l.conn == c.id })
}

// refuseCopy deals with a connection that has shown an older epoch. The link itself is untouched.
func (m *Mesh) refuseCopy(l *link, c *conn) {
	if !c.suspect() {
		c.dropAt = m.now().Add(suspectGrace)
		m.suspect = append(m.suspect, c)
	}
	if !l.copySeen {
		l.copySeen = true
		m.event(EventCopy, l, "refused a backup or clone of this peer's folder: it showed an older epoch")
	}
}

func (m *Mesh) dropSuspects(now time.Time) {
	for _, c := range slices.Clone(m.suspect) {
		switch {
		case !m.due(now, c.dropAt):
		case m.proven(c):
			c.dropAt = time.Time{}
			m.suspect = without(m.suspect, c)
		default:
			m.drop(c, "the peer showed an older epoch: it is a backup or a clone")
		}
	}
}
