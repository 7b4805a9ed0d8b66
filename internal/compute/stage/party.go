package stage

import "sync/atomic"

// A party is the sessions whose jobs ended in one batch. It counts those that have yet to depart.
type party struct{ staying atomic.Int32 }

// gatherParty comes before any of the parts' sessions hears that its job is done.
func gatherParty(parts []part) {
	var together *party
	for _, p := range parts {
		if p.party = nil; len(parts) > 1 && p.logits == nil && p.tokens == p.span.Count {
			if together == nil {
				together = new(party)
			}
			p.party = together
			together.staying.Add(1)
		}
	}
}

// Depart says that the session is sending on what it last computed. It reports whether the others of that batch have all done so.
func (t *Slot) Depart() (last bool) {
	together := t.job.party
	t.job.party = nil
	return together == nil || together.staying.Add(-1) == 0
}
