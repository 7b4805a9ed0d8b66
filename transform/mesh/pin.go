package mesh

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// Two copies of a folder have one key and, at first, the same epochs. So a peer pins each neighbour's key
// to one run: the first to prove an epoch, for as long as it answers. Links use only the pinned run's streams.

// A contest is a second run's bid to be pinned. This peer does not judge it: it passes each run's claim to the other.
type contest struct {
	contender *conn
	ends      time.Time
	// Each run's claim is passed on once, so that the contender must prove its epoch again to make another.
	defended, pressed bool
}

// A Pin says which run of a neighbour holds the current epoch of a link.
type Pin struct {
	Side      transform.Side `json:"side"`
	Neighbour peer.ID        `json:"neighbour"`
	Run       string         `json:"run"`
}

// Pins has one for each link whose neighbour is connected.
func (m *Mesh) Pins() []Pin {
	var pins []Pin
	for _, l := range m.links {
		if c := m.conns[l.conn]; c != nil {
			pins = append(pins, Pin{Side: l.side, Neighbour: l.neighbour, Run: c.run})
		}
	}
	return pins
}

// settled reports whether each end has pinned the other's run.
func (c *conn) settled() bool { return c.pinned && c.welcomed }

func (m *Mesh) pinnedConns(id peer.ID) []*conn {
	return slices.DeleteFunc(slices.Clone(m.byPeer[id]), func(c *conn) bool { return !c.pinned })
}

func (m *Mesh) contestFor(id peer.ID) *contest {
	if i := slices.IndexFunc(m.contests, func(k *contest) bool { return k.contender.peer == id }); i >= 0 {
		return m.contests[i]
	}
	return nil
}

// pin deals with a stream on which a run has just proved a link's epoch.
func (m *Mesh) pin(c *conn, run string) {
	if c.pinned || run == "" || len(run) > maxRun {
		return
	}
	c.run = run
	pinned := m.pinnedConns(c.peer)
	if len(pinned) == 0 || pinned[0].run == run {
		c.pinned = true
		m.send(c.id, Message{Kind: KindWelcome})
		m.beginOn(c)
	} else if m.contestFor(c.peer) == nil {
		m.contests = append(m.contests, &contest{contender: c, ends: m.now().Add(contestTime)})
		m.send(c.id, Message{Kind: KindChallenge, Run: pinned[0].run})
		for _, holder := range pinned {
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

// beginOn lets links use a stream once it is settled. A copy of this folder may have been pinned there since the last stream.
func (m *Mesh) beginOn(c *conn) {
	if !c.settled() {
		return
	}
	m.moment++
	for _, l := range m.links {
		if l.neighbour == c.peer {
			l.cleared, l.pinnedAt = false, m.moment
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
	case c.pinned && !k.defended:
		k.defended = true
		m.send(k.contender.id, Message{Kind: KindRival, Claim: claim})
	case c == k.contender && !k.pressed:
		k.pressed = true
		for _, holder := range m.pinnedConns(c.peer) {
			m.send(holder.id, Message{Kind: KindRival, Claim: claim})
		}
	default:
		return
	}
	// One claim alone shows no copy: the contender's proof may be the last word of a run that has died.
	if k.defended && k.pressed {
		m.host.Event(Event{Kind: EventCopy, Peer: c.peer, Detail: "two copies of this peer's folder are running; one of them will stop"})
	}
}

// endContests unpins a run that has not answered, as after a power cut, and has the other runs try again.
func (m *Mesh) endContests(now time.Time) {
	for _, k := range slices.Clone(m.contests) {
		id := k.contender.peer
		if pinned := m.pinnedConns(id); len(pinned) > 0 && !m.due(now, k.ends) {
			continue
		} else if !k.defended && m.conns[k.contender.id] != nil {
			for _, holder := range pinned {
				m.drop(holder, "it did not answer, and another run of its folder did")
			}
		}
		m.contests = without(m.contests, k)
		for _, c := range m.byPeer[id] {
			if !c.pinned {
				m.askAll(c)
			}
		}
	}
}
