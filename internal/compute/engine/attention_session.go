package engine

// bySession is the job of all of attention, with the same bits as byTurn. A chunk is one KV head for one session,
// so workers need not wait for each other between steps, and a head's keys stay in one core's cache.
type bySession attention

// planSessions reports whether bySession has as many chunks to share as byTurn would: whether each turn of each session is one task.
func (a *attention) planSessions() bool {
	a.sessions = a.sessions[:0]
	for i, g := range a.groups {
		t, before := &a.tokens[g.first], &a.tokens[max(g.first-1, 0)]
		begins := i == 0 || t.span != before.span
		if t.position >= segmentTokens || !begins && t.turn == before.turn {
			a.sessions = a.sessions[:0]
			return false
		}
		if begins {
			a.sessions = append(a.sessions, i)
		}
	}
	a.sessions = append(a.sessions, len(a.groups))
	return true
}

func (b *bySession) run(chunk, worker int) {
	a, count := (*attention)(b), len(b.sessions)-1
	head, first, end := chunk/count, a.sessions[chunk%count], a.sessions[chunk%count+1]
	a.placeRows(head, a.groups[first].first, a.groups[end-1].end)
	for i := first; i < end; i++ {
		a.lay(head, a.groups[i])
		a.run(head*len(a.groups)+i, worker)
	}
}
