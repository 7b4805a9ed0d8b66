package mesh

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
)

// stamp returns a link's Rotated and Steady times for a rotation that ends now. A quick restart does
// not break a run of rotations; a power cut, a partition or a jump of the clock does.
func (m *Mesh) stamp(l *link) (rotated, steady time.Time) {
	now := m.now()
	longestGap := 2*m.period(l) + min(m.config.LinkExpiry/4, 10*time.Minute)
	if l.rotations == 0 || now.Sub(l.rotated) > longestGap {
		return now, now
	}
	return now, l.steady
}

// expireSilent erases the links that have been silent for a whole expiry period through which the
// witness, which has just rotated, kept rotating. Time alone erases nothing.
func (m *Mesh) expireSilent(witness *link) {
	if !witness.verified || witness.rotated.Sub(witness.steady) < m.config.LinkExpiry {
		return
	}
	for _, l := range slices.Clone(m.links) {
		if l.side != witness.side || l.erased || !l.stored || m.hasJob(l) {
			continue
		}
		silent := l.rotated.Add(3 * m.period(l))
		if l.conn != 0 {
			silent = silent.Add(m.timeout())
		}
		if witness.rotated.Sub(silent) < m.config.LinkExpiry {
			continue
		}
		l.shown = l.rotations == 0 || l.verdict != "" // such a neighbour may have no epoch key to come back with
		m.entomb(l, "silent for a whole expiry period while another link kept rotating")
	}
}

// lastEpochShown handles a neighbour that holds the last epoch of a link that one end has erased.
func (m *Mesh) lastEpochShown(l *link) {
	if l.shown {
		return
	}
	l.shown = true
	if l.erased {
		m.resave(l)
		m.event(EventState, l, "the neighbour is back with the last epoch of this erased link, and may link again")
		return
	}
	m.entomb(l, "the neighbour erased its end while this peer was away; a sponsor can replace it")
}

// erase destroys a link's ports in memory, with any fork that is being copied from them.
func (m *Mesh) erase(l *link) {
	for _, f := range slices.Clone(m.forks) {
		if f.fork.parent == l {
			m.failFork(f, ReasonFailed)
		}
	}
	l.machine.Erase()
	l.erased, l.cleared, l.faultyUntil = true, false, time.Time{}
	m.serve(l)
}

// entomb erases a link's ports and keeps its epoch keys.
func (m *Mesh) entomb(l *link, why string) {
	m.erase(l)
	l.rotated = m.now()
	m.resave(l)
	if l.conn != 0 {
		news, _ := l.machine.Receive(l.machine.Ask()) // answering an Ask cannot fail
		m.sendStep(l, l.conn, news.Reply)
		m.unbind(l)
	}
	m.event(EventErased, l, why)

	tombs := slices.DeleteFunc(slices.Clone(m.links), func(l *link) bool { return !l.erased })
	if len(tombs) > keptFactor*m.maxLinks() {
		m.forget(slices.MinFunc(tombs, func(a, b *link) int { return a.rotated.Compare(b.rotated) }))
	}
}

// discard erases a link, epoch keys and all.
func (m *Mesh) discard(l *link, why string) {
	hadPort := !l.erased
	m.forget(l)
	if hadPort {
		m.event(EventErased, l, why)
	}
}

func (m *Mesh) forget(l *link) {
	m.erase(l)
	m.links = without(m.links, l)
	delete(m.byID, l.id)
	if (l.stored || l.machine.Unsaved()) && !m.remove(l.id) {
		m.removals = append(m.removals, l.id)
		m.removeAt = m.after(m.config.Patience)
	}
}

func (m *Mesh) remove(id transform.LinkID) bool {
	if m.byID[id] != nil {
		return true // adopted again since
	}
	err := m.config.Store.Remove(id)
	if err != nil {
		m.noteStore(id, err)
	}
	return err == nil
}

func (m *Mesh) retryRemovals(now time.Time) {
	if len(m.removals) > 0 && m.due(now, m.removeAt) {
		m.removals = slices.DeleteFunc(m.removals, m.remove)
		m.removeAt = m.after(m.config.Patience)
	}
}

// discardExpired drops forks that nobody claimed, and old epoch keys.
func (m *Mesh) discardExpired(now time.Time) {
	var expired []*link
	for _, l := range m.links {
		if !l.stored && m.due(now, l.expires) || l.erased && m.due(now, l.rotated.Add(m.epochKeyLife())) {
			expired = append(expired, l)
		}
	}
	for _, l := range expired {
		m.discard(l, "the joiner did not take up its new link in time")
	}
}

func (m *Mesh) epochKeyLife() time.Duration {
	return epochKeyLives * max(m.config.LinkExpiry, DefaultLinkExpiry)
}
