package mesh

import (
	"bytes"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A search is this peer's hunt for more links on one side. It asks one sponsor at a time.
type search struct {
	side     transform.Side
	sponsor  peer.ID // being dialled or asked
	conn     Conn    // on which the request went
	deadline time.Time

	turn     int       // goes round the sponsors
	avoid    []peer.ID // neighbours that have lately refused
	usable   int       // links on this side, when last counted
	failures int
	retryAt  time.Time
	refusal  Reason
}

func (m *Mesh) searchOn(side transform.Side) *search {
	if side == transform.In {
		return &m.searches[0]
	}
	return &m.searches[1]
}

func (m *Mesh) setSponsors(ids []peer.ID) {
	ids = without(slices.Clone(ids), m.config.Self)
	slices.Sort(ids)
	ids = slices.Compact(ids)
	if len(ids) > maxSponsors {
		m.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		ids = slices.Clip(ids[:maxSponsors])
	}
	for i := range m.searches {
		s := &m.searches[i]
		if len(m.sponsors) == 0 {
			s.turn = m.random.IntN(maxSponsors)
		}
		if len(ids) > len(m.sponsors) {
			s.hurry(m.now().Add(m.config.Patience))
		}
	}
	m.sponsors = ids
}

func (m *Mesh) setOnCycle(on bool) {
	if on {
		m.offCycle = time.Time{}
	} else if m.offCycle.IsZero() {
		m.offCycle = m.now()
		for i := range m.searches {
			m.searches[i].hurry(m.offCycle.Add(m.config.Patience))
		}
	}
}

func (s *search) hurry(by time.Time) {
	if s.retryAt.After(by) {
		s.retryAt = by
	}
}

// target is the number of usable links that this peer wants on each side.
func (m *Mesh) target(now time.Time) int {
	target := targetLinks
	for at := m.offCycle; !at.IsZero() && target < offCycleLinks; target++ {
		if at = at.Add(m.config.Patience); !m.due(now, at) {
			break
		}
	}
	return target
}

func (m *Mesh) seek(s *search, now time.Time) {
	usable, kept := 0, 0
	for _, l := range m.links {
		if l.side == s.side && !l.erased {
			kept++
			if m.usable(l, now) {
				usable++
			}
		}
	}
	if usable < s.usable && s.refusal != "" {
		s.failures, s.retryAt, s.refusal = 0, now, ""
	}
	s.usable = usable
	if s.sponsor != "" && m.due(now, s.deadline) {
		m.failSearch(s, ReasonFailed)
	}
	if s.sponsor == "" {
		if len(m.sponsors) == 0 || usable >= m.target(now) || kept >= keptFactor*m.maxLinks() ||
			!m.due(now, s.retryAt) || m.mayBeStale(now) {
			return
		}
		if !m.host.Leased(m.config.Self) {
			m.failSearch(s, ReasonLease)
			return
		}
		s.turn++
		s.sponsor, s.deadline = m.sponsors[s.turn%len(m.sponsors)], m.after(m.timeout())
	}
	if conns := m.byPeer[s.sponsor]; s.conn == 0 && len(conns) > 0 {
		s.conn, s.deadline = conns[len(conns)-1].id, m.after(3*m.timeout())
		m.send(s.conn, Message{Kind: KindRequest, Side: s.side, Exclude: m.excluded(s, now)})
	}
}

// mayBeStale keeps a restored folder from asking for ports before its neighbours can say what it is.
func (m *Mesh) mayBeStale(now time.Time) bool {
	unheard := func(l *link) bool { return l.stored && !l.erased && l.verdict == "" }
	return m.Stale() || !m.heard && slices.ContainsFunc(m.links, unheard) && !m.due(now, m.started.Add(m.config.Patience))
}

func (m *Mesh) excluded(s *search, now time.Time) []peer.ID {
	exclude := slices.Clone(s.avoid)
	for _, l := range m.links {
		if l.side == s.side && !l.erased && l.verdict != Dead && (!l.unclaimed() || m.usable(l, now)) {
			exclude = append(exclude, l.neighbour)
		}
	}
	return exclude[:min(len(exclude), maxExclude)]
}

func (m *Mesh) onDeny(c *conn, msg Message) {
	s := m.searchOn(msg.Side)
	if s.side != msg.Side || s.conn != c.id {
		return
	}
	if msg.Neighbour == "" || len(msg.Neighbour) > maxPeerID || len(s.avoid) >= holderLinks {
		s.avoid = nil
	} else {
		s.avoid = append(s.avoid, msg.Neighbour)
	}
	m.failSearch(s, msg.Reason.known())
}

func (m *Mesh) failSearch(s *search, reason Reason) {
	// A peer that has links is often told that there are no more to be had, which is no news.
	if reason != s.refusal && (s.usable == 0 || reason != ReasonNoLink) {
		m.host.Event(Event{Kind: EventRefused, Side: s.side, Peer: s.sponsor, Detail: "got no link: " + reason.explain()})
	}
	s.sponsor, s.conn, s.refusal = "", 0, reason
	m.backOff(s)
}

// backOff delays the next request: by seconds for a peer that cannot serve, by minutes for one that can.
func (m *Mesh) backOff(s *search) {
	limit := 10 * m.config.Patience
	if s.usable == 0 {
		limit = m.config.Patience / 3
	} else if !m.offCycle.IsZero() {
		limit = m.config.Patience
	}
	s.retryAt = m.after(m.backoff(s.failures, limit))
	s.failures++
}

// onHandOver takes a fork from the sponsor that was asked for one.
func (m *Mesh) onHandOver(c *conn, msg Message) {
	s := m.searchOn(msg.Side)
	if s.side != msg.Side || s.conn != c.id {
		return
	}
	end := transform.End{Link: forkID(msg.Link, msg.Nonce), Side: s.side, Current: transform.Epoch{ID: msg.Epoch}}
	matrix := msg.Body[copy(end.Current.Key[:], msg.Body):]
	var err error
	end.Current.Port, err = transform.ParsePort(m.config.Width, matrix)
	record := Record{End: end, Neighbour: msg.Neighbour}
	if err != nil || m.checkRecord(record) != nil || m.byID[end.Link] != nil || c.stage != m.config.Stage {
		end.Current.Port.Erase()
		m.failSearch(s, ReasonFailed)
		return
	}
	if old := m.linkWith(msg.Neighbour, s.side); old != nil {
		// When two joiners are given forks to each other at once, both keep the one with the lower ID.
		if !old.unclaimed() || m.usable(old, m.now()) && bytes.Compare(old.id[:], end.Link[:]) < 0 {
			end.Current.Port.Erase()
			m.failSearch(s, ReasonLinked)
			return
		}
		m.discard(old, "a newer link to the same neighbour replaces it")
	}
	s.sponsor, s.conn, s.refusal = "", 0, ""
	m.add(record).handed = true
}
