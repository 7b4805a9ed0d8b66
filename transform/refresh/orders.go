package refresh

import (
	"slices"
	"time"
)

// A holder that has failed this often in a row is no longer waited for.
const maxFailures = 3

// orderFor returns what a member should do next, if anything.
func (k *Keeper) orderFor(m *member, now time.Time) *Order {
	if k.epoch.IsZero() {
		return nil
	}
	if trial := m.held.Trial; trial != nil {
		if epoch := trial.Record.Epoch(); epoch.Compare(k.epoch) >= 0 && m.copies[epoch].onTrial && m.copies[epoch].verdict == Right {
			return &Order{Keep: trial}
		}
	}
	catchUp := k.seedFor(m, k.epoch)
	if k.settled && (catchUp == nil || m.obeying.failures > 0) && !m.held.before(k.epoch).isEmpty() {
		return &Order{Commit: k.epoch}
	}
	if catchUp != nil {
		return &Order{Prepare: catchUp}
	}
	// A holder has one share on trial at most. While the stage is down, that is the one which ends the outage soonest.
	if c := m.copies[k.epoch]; k.next == nil || !k.whole && k.mayFetch(m, k.base) && (c == nil || c.onTrial) {
		return k.fetchFor(m, k.base, now)
	}
	if step := k.seedFor(m, k.next.Record.Epoch()); step != nil {
		return &Order{Prepare: step}
	}
	return k.fetchFor(m, k.next.Record, now)
}

// seedFor returns the step by which a member can build an epoch that it lacks. A seed leads backwards too, so it goes only to a
// holder that may know the epoch before: that it claims to have that share is not enough.
func (k *Keeper) seedFor(m *member, epoch Epoch) *Step {
	if c := m.copies[epoch]; c != nil && !c.onTrial {
		return nil
	}
	step := k.stepTo(epoch)
	if step == nil || !step.Record.Lists(m.holder()) {
		return nil
	}
	from := m.copies[step.Record.From]
	if from == nil || from.onTrial || from.verdict == Wrong || from.verdict != Right && !from.Record.Lists(m.holder()) {
		return nil
	}
	return step
}

// mayFetch reports whether a joiner may have an epoch: not if a holder that has gone may know it, since the two could be one person.
func (k *Keeper) mayFetch(m *member, r Record) bool {
	return r.Lists(m.holder()) && !slices.ContainsFunc(r.Holders, func(h Holder) bool { return !k.isInContact(h) })
}

// fetchFor tries each sponsor in turn, and then a repair.
func (k *Keeper) fetchFor(m *member, r Record, now time.Time) *Order {
	epoch, fetch := r.Epoch(), &Fetch{Record: r}
	if !k.mayFetch(m, r) {
		return nil
	}
	if c := m.copies[epoch]; c != nil {
		if !c.onTrial || c.verdict != Wrong {
			return nil
		}
		fetch.Failed = new(c.Sum)
	}
	inSeat := func(seat int) func(*member) bool {
		return func(other *member) bool { return other.seat == seat && other.is(Right, epoch) }
	}
	fetch.Sponsor = k.pick(func(other *member) bool { return inSeat(m.seat)(other) && !slices.Contains(m.sponsors, other.id) })
	if fetch.Sponsor != "" {
		m.sponsors = append(m.sponsors, fetch.Sponsor)
		return &Order{Fetch: fetch}
	}
	if slices.ContainsFunc(k.members, func(other *member) bool { return other.seat == m.seat && other != m && k.willSponsor(other, epoch) }) {
		if m.waiting.IsZero() {
			m.waiting = now
		}
		if now.Sub(m.waiting) < k.config.Transfer { // The other may never finish, and begin again each time that it connects.
			return nil
		}
	}
	m.sponsors = nil
	for seat := 1; seat <= Seats; seat++ {
		if seat != m.seat {
			if fetch.Sources[seat-1] = k.pick(inSeat(seat)); fetch.Sources[seat-1] == "" {
				return nil
			}
		}
	}
	return &Order{Fetch: fetch}
}

// willSponsor reports whether a member is about to have a verified share. A repair costs the entry three times the share in traffic.
func (k *Keeper) willSponsor(m *member, epoch Epoch) bool {
	if c := m.copies[epoch]; c != nil {
		return c.verdict == unchecked
	}
	return m.obeying.failures == 0 && (k.seedFor(m, epoch) != nil || m.order != nil && m.order.Fetch != nil)
}
