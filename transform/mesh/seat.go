package mesh

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// Two copies of a folder have one key and, at first, the same epochs. So a peer gives each neighbour's key one seat, which
// belongs to one run: the first to prove an epoch, for as long as it answers. Links use only the seated run's streams.

// A contest is a second run's bid for a seat. This peer does not judge it: it passes each run's claim to the other.
type contest struct {
	contender *conn
	ends      time.Time
	// Each run's claim is passed on once, so that the contender must prove its epoch again to make another.
	defended, pressed bool
}

// A Seat says which run of a neighbour holds the current epoch of a link.
type Seat struct {
	Side      transform.Side `json:"side"`
	Neighbour peer.ID        `json:"neighbour"`
	Run       string         `json:"run"`
}

// Seats has one for each link whose neighbour is connected.
func (m *Mesh) Seats() []Seat {
	var seats []Seat
	for _, l := range m.links {
		if c := m.conns[l.conn]; c != nil {
			seats = append(seats, Seat{Side: l.side, Neighbour: l.neighbour, Run: c.run})
		}
	}
	return seats
}

// settled reports whether each end has given the other's run its seat.
func (c *conn) settled() bool { return c.seated && c.welcomed }

func (m *Mesh) seatedConns(id peer.ID) []*conn {
	return slices.DeleteFunc(slices.Clone(m.byPeer[id]), func(c *conn) bool { return !c.seated })
}

func (m *Mesh) contestFor(id peer.ID) *contest {
	if i := slices.IndexFunc(m.contests, func(k *contest) bool { return k.contender.peer == id }); i >= 0 {
		return m.contests[i]
	}
	return nil
}

// seat deals with a stream on which a run has just proved a link's epoch.
func (m *Mesh) seat(c *conn, run string) {
	if c.seated || run == "" || len(run) > maxRun {
		return
	}
	c.run = run
	seated := m.seatedConns(c.peer)
	if len(seated) == 0 || seated[0].run == run {
		c.seated = true
		m.send(c.id, Message{Kind: KindWelcome})
		m.beginOn(c)
	} else if m.contestFor(c.peer) == nil {
		m.contests = append(m.contests, &contest{contender: c, ends: m.now().Add(contestTime)})
		m.send(c.id, Message{Kind: KindChallenge, Run: seated[0].run})
		for _, holder := range seated {
			m.send(holder.id, Message{Kind: KindChallenge, Run: run})
		}
	}
}

func (m *Mesh) onWelcome(c *conn) {
	if !c.welcomed {
		c.welcomed = true
		m.beginOn(c)
	}
}

// beginOn lets links use a stream once it is settled. A copy may have had this peer's seat there since the last stream.
func (m *Mesh) beginOn(c *conn) {
	if !c.settled() {
		return
	}
	m.moment++
	for _, l := range m.links {
		if l.neighbour == c.peer {
			l.cleared, l.seatedAt = false, m.moment
		}
	}
	m.askAll(c)
}

func (m *Mesh) onClaim(c *conn, claim *Claim) {
	k := m.contestFor(c.peer)
	if k == nil || claim == nil || !claim.wellFormed() {
		return
	}
	switch {
	case c.seated && !k.defended:
		k.defended = true
		m.send(k.contender.id, Message{Kind: KindRival, Claim: claim})
		m.host.Event(Event{Kind: EventCopy, Peer: c.peer, Detail: "two copies of this peer's folder are running; one of them will stop"})
	case c == k.contender && !k.pressed:
		k.pressed = true
		for _, holder := range m.seatedConns(c.peer) {
			m.send(holder.id, Message{Kind: KindRival, Claim: claim})
		}
	}
}

// endContests frees the seat of a run that has not answered, as after a power cut, and has the other runs try again.
func (m *Mesh) endContests(now time.Time) {
	for _, k := range slices.Clone(m.contests) {
		id := k.contender.peer
		if seated := m.seatedConns(id); len(seated) > 0 && !m.due(now, k.ends) {
			continue
		} else if !k.defended && m.conns[k.contender.id] != nil {
			for _, holder := range seated {
				m.drop(holder, "it did not answer, and another run of its folder did")
			}
		}
		m.contests = without(m.contests, k)
		for _, c := range m.byPeer[id] {
			if !c.seated {
				m.askAll(c)
			}
		}
	}
}
