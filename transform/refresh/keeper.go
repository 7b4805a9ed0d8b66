package refresh

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Config describes a Keeper. Every field is required.
type Config struct {
	Pace
	// Secret is the same in every entry, and known to no holder.
	Secret  []byte
	Revoked func(peer.ID) bool
	// Rand makes the seeds, and must never fail.
	Rand io.Reader
}

// A Keeper is an entry's side of one blind stage. It saves nothing: all that it knows comes from the holders' reports, so any
// entry can finish what another began. It is not safe for concurrent use.
//
// Tell it what happens, and call Plan after each event and as time passes.
type Keeper struct {
	config  Config
	members []*member            // in contact, in the order of their IDs
	absent  map[Holder]time.Time // since when a listed holder has been missed
	left    map[peer.ID]bool
	// lost has the verified shares of holders that are out of contact, so that a broken line costs no wait for probes.
	lost  map[Holder]map[Epoch]*holding
	check *Check // in progress

	// base is the epoch that is in use if it is whole, and otherwise the one from which a seat can be repaired.
	base  Record
	epoch Epoch // base's
	whole bool
	since time.Time
	// settled says that the commit of base waits for nobody.
	settled bool
	own     *Step // proposed by this entry, and perhaps not yet saved by anyone
	next    *Step // the refresh in progress
	schedule
}

// A member is a holder that is in contact.
type member struct {
	id     peer.ID
	seat   int
	held   Holdings
	copies map[Epoch]*holding
	steps  []Step // those that an entry made

	order    *Order // in progress
	obeying  retry
	trouble  string
	sponsors []peer.ID // tried for its present fetch
	waiting  time.Time // since when it has waited for another holder to become its sponsor
	checking retry
	silent   bool  // in its last check
	probed   Epoch // the latest that it has been checked in
}

// A holding is one share of a member's, and what is known of it.
type holding struct {
	Share
	onTrial bool
	verdict Verdict
	recheck bool
	probes  int
}

// A retry backs off.
type retry struct {
	failures int
	after    time.Time
}

func (r *retry) fail(now time.Time, p Pace) {
	r.after = now.Add(min(p.Patience/100<<min(r.failures, 16), p.Grace))
	r.failures++
}

// NewKeeper returns a keeper that knows no holder.
func NewKeeper(c Config) *Keeper {
	return &Keeper{config: c, absent: map[Holder]time.Time{}, left: map[peer.ID]bool{}, lost: map[Holder]map[Epoch]*holding{}}
}

func (k *Keeper) member(id peer.ID) *member {
	if i, found := k.find(id); found {
		return k.members[i]
	}
	return nil
}

func (m *member) holder() Holder { return Holder{m.id, m.seat} }

func (k *Keeper) isInContact(h Holder) bool {
	m := k.member(h.ID)
	return m != nil && m.seat == h.Seat
}

func (k *Keeper) find(id peer.ID) (int, bool) {
	return slices.BinarySearchFunc(k.members, id, func(m *member, id peer.ID) int { return cmp.Compare(m.id, id) })
}

func (k *Keeper) where(match func(*member) bool) (matches []*member) {
	for _, m := range k.members {
		if match(m) {
			matches = append(matches, m)
		}
	}
	return matches
}

// seats counts those that have a matching member.
func (k *Keeper) seats(match func(*member) bool) (count int) {
	var has [Seats + 1]bool
	for _, m := range k.members {
		if !has[m.seat] && match(m) {
			has[m.seat] = true
			count++
		}
	}
	return count
}

// Hear takes the report of a leased holder, whose seat is the one in its grant. After an error, the holder is out of contact.
func (k *Keeper) Hear(id peer.ID, seat int, report Report) error {
	if err := report.Check(); err != nil {
		k.Lose(id)
		return err
	}
	if report.Leaving || k.left[id] {
		k.left[id] = true
		k.Lose(id)
		return nil
	}
	i, found := k.find(id)
	if !found {
		if len(k.where(func(m *member) bool { return m.seat == seat })) >= MaxHolders {
			return fmt.Errorf("this seat already has %d holders", MaxHolders)
		}
		k.members = slices.Insert(k.members, i, &member{id: id, seat: seat, copies: k.lost[Holder{id, seat}]})
		delete(k.absent, Holder{id, seat})
		delete(k.lost, Holder{id, seat})
	}
	m, copies := k.members[i], map[Epoch]*holding{}
	note := func(share Share, onTrial bool) {
		epoch := share.Record.Epoch()
		copies[epoch] = &holding{Share: share, onTrial: onTrial}
		if known := m.copies[epoch]; known != nil && known.Sum == share.Sum {
			copies[epoch], known.onTrial = known, onTrial
		}
	}
	if report.Trial != nil {
		note(*report.Trial, true)
	}
	for _, share := range report.Shares {
		note(share, false)
	}
	m.held, m.copies = report.Holdings, copies
	m.steps = slices.DeleteFunc(slices.Clone(report.Steps), func(s Step) bool { return !s.isSealed(k.config.Secret) })
	return nil
}

// Lose says that a holder is out of contact. Its order, if it has one, is forgotten.
// If it comes back with a share that was verified, that is used at once.
func (k *Keeper) Lose(id peer.ID) {
	i, found := k.find(id)
	if !found {
		return
	}
	m := k.members[i]
	k.members = slices.Delete(k.members, i, i+1)
	maps.DeleteFunc(m.copies, func(_ Epoch, c *holding) bool { return c.verdict != Right })
	if len(m.copies) > 0 {
		k.lost[m.holder()] = m.copies
	}
}

// forgetLost drops what is known of shares that will not be used again.
func (k *Keeper) forgetLost() {
	maps.DeleteFunc(k.lost, func(_ Holder, copies map[Epoch]*holding) bool {
		maps.DeleteFunc(copies, func(epoch Epoch, _ *holding) bool { return k.settled && epoch.Compare(k.epoch) < 0 })
		return len(copies) == 0
	})
}

// Done says how a holder's order ended. The report of what it changed comes first.
func (k *Keeper) Done(id peer.ID, err error, now time.Time) {
	m := k.member(id)
	if m == nil || m.order == nil {
		return
	}
	switch order := m.order; {
	case err != nil:
		m.trouble = err.Error()
		if m.obeying.fail(now, k.config.Pace); order.Fetch == nil { // Asking again costs nothing, and space may be freed at any time.
			m.obeying.after = now.Add(min(m.obeying.after.Sub(now), k.config.Patience))
		}
	case order.Fetch != nil, // It has not succeeded until the share is verified.
		order.Prepare != nil && m.copies[order.Prepare.Record.Epoch()] == nil,
		order.Keep != nil && m.held.Trial != nil,
		!m.held.before(order.Commit).isEmpty():
		m.obeying.fail(now, k.config.Pace) // Its word alone must not keep the entry busy.
	case order.Commit.IsZero():
		m.obeying, m.trouble, m.sponsors, m.waiting = retry{}, "", nil, time.Time{}
	}
	m.order = nil
}

// A Plan is what an entry is to start now.
type Plan struct {
	// Orders has at most one for each holder. Call Done or Lose for each.
	Orders []Addressed
	// Check may be nil. Call Checked for it.
	Check *Check
}

// Addressed is an order, and whom it is for.
type Addressed struct {
	To peer.ID
	Order
}

// Plan decides what to do next.
func (k *Keeper) Plan(now time.Time) (plan Plan) {
	k.members = k.where(func(m *member) bool { return !k.config.Revoked(m.id) })
	k.chooseBase(now)
	k.noteAbsences(now)
	k.chooseNext(now)
	k.settle(now)
	k.forgetLost()
	if k.next == nil {
		k.propose(now)
	}
	for _, m := range k.members {
		if m.order == nil && !now.Before(m.obeying.after) {
			if m.order = k.orderFor(m, now); m.order != nil {
				plan.Orders = append(plan.Orders, Addressed{m.id, *m.order})
			}
		}
	}
	if k.check == nil {
		k.check = k.chooseCheck(now)
		plan.Check = k.check
	}
	return plan
}

func (m *member) is(verdict Verdict, epoch Epoch) bool {
	c := m.copies[epoch]
	return c != nil && !c.onTrial && c.verdict == verdict
}

func verified(epoch Epoch) func(*member) bool {
	return func(m *member) bool { return m.is(Right, epoch) }
}

// records returns those of every share that a member has, by epoch, and their epochs from the latest.
func (k *Keeper) records() (map[Epoch]Record, []Epoch) {
	records := map[Epoch]Record{}
	for _, m := range k.members {
		for epoch, c := range m.copies {
			records[epoch] = c.Record
		}
	}
	return records, slices.SortedFunc(maps.Keys(records), func(a, b Epoch) int { return b.Compare(a) })
}

// chooseBase takes the latest epoch that three seats have. Failing that, it takes the latest that two have, but not one that they have only prepared.
func (k *Keeper) chooseBase(now time.Time) {
	records, epochs := k.records()
	i := slices.IndexFunc(epochs, func(e Epoch) bool { return k.seats(verified(e)) == Seats })
	whole := i >= 0
	if !whole {
		i = slices.IndexFunc(epochs, func(e Epoch) bool {
			from := records[e].From
			prepared := k.seats(func(m *member) bool { return m.is(Right, e) && m.is(Right, from) }) == 2
			return k.seats(verified(e)) == 2 && !prepared
		})
	}
	var epoch Epoch
	if i >= 0 {
		epoch = epochs[i]
	}
	if epoch != k.epoch || whole != k.whole {
		k.base, k.epoch, k.whole, k.since, k.settled = records[epoch], epoch, whole, now, false
	}
}

func (k *Keeper) noteAbsences(now time.Time) {
	listed := map[Holder]bool{}
	note := func(r Record) {
		for _, h := range r.Holders {
			if listed[h] = true; !k.isInContact(h) && k.absent[h].IsZero() {
				k.absent[h] = now
			}
		}
	}
	note(k.base)
	for _, step := range k.steps() {
		note(step.Record)
	}
	maps.DeleteFunc(k.absent, func(h Holder, _ time.Time) bool { return !listed[h] })
}

func (k *Keeper) isGone(h Holder) bool { return k.left[h.ID] || k.config.Revoked(h.ID) }

// awaits reports whether a record lists a holder that has been missed for less than so long.
func (k *Keeper) awaits(r Record, now time.Time, patience time.Duration) bool {
	return slices.ContainsFunc(r.Holders, func(h Holder) bool {
		return !k.isInContact(h) && !k.isGone(h) && now.Sub(k.absent[h]) < patience
	})
}

// hasLost reports whether a record lists a holder that is gone, or has been missed for so long.
func (k *Keeper) hasLost(r Record, now time.Time, patience time.Duration) bool {
	return slices.ContainsFunc(r.Holders, func(h Holder) bool {
		return !k.isInContact(h) && (k.isGone(h) || now.Sub(k.absent[h]) >= patience)
	})
}

// settle ends the commit's wait for the holders that are still to get the seed, and for a later refresh from the same epoch.
func (k *Keeper) settle(now time.Time) {
	if !k.whole || k.settled {
		return
	}
	behind := slices.ContainsFunc(k.members, func(m *member) bool {
		return m.copies[k.epoch] == nil && m.obeying.failures == 0 && k.seedFor(m, k.epoch) != nil
	})
	rival := k.next != nil && k.next.Record.From != k.epoch
	k.settled = now.Sub(k.since) >= k.config.Patience || !behind && !rival && (k.stepTo(k.epoch) == nil || !k.awaits(k.base, now, k.config.Patience))
	if k.settled && k.own != nil && k.own.Record.From != k.epoch {
		k.own = nil
	}
}

// View says whom to ask for products, as of the last Plan.
func (k *Keeper) View() (v View) {
	if k.whole {
		v.Epoch = k.epoch
		for _, m := range k.where(verified(k.epoch)) {
			v.Holders[m.seat-1] = append(v.Holders[m.seat-1], m.id)
		}
	}
	return v
}

// Expects reports whether an epoch later than the View's may come with no transfer of a share: each seat has a holder whose share
// is verified, or is being built or probed. connected are the entry's holders. One that has yet to report may have any epoch.
func (k *Keeper) Expects(connected []Holder) bool {
	var unheard [Seats + 1]bool
	for _, h := range connected {
		unheard[h.Seat] = unheard[h.Seat] || !k.isInContact(h) && !k.isGone(h)
	}
	_, epochs := k.records()
	return slices.ContainsFunc(append(epochs, Epoch{}), func(epoch Epoch) bool {
		// One share is unsure if the others were silent. Two do not fit together.
		if k.whole && epoch.Compare(k.epoch) <= 0 || k.seats(func(m *member) bool { return m.is(Unsure, epoch) }) > 1 {
			return false
		}
		has := unheard
		for _, m := range k.members {
			c := m.copies[epoch]
			has[m.seat] = has[m.seat] || c != nil && c.verdict != Wrong || m.obeying.failures == 0 && k.seedFor(m, epoch) != nil
		}
		return !slices.Contains(has[1:], false)
	})
}

// draw returns a random number under n.
func (k *Keeper) draw(n int64) int64 {
	var word [8]byte
	k.fill(word[:])
	return int64(binary.BigEndian.Uint64(word[:]) % uint64(n))
}

func (k *Keeper) fill(secret []byte) {
	if _, err := io.ReadFull(k.config.Rand, secret); err != nil {
		panic(err) // A seed that is not random would refresh nothing.
	}
}

// pick returns the ID of a random member that matches, if any does.
func (k *Keeper) pick(match func(*member) bool) peer.ID {
	matches := k.where(match)
	if len(matches) == 0 {
		return ""
	}
	return matches[k.draw(int64(len(matches)))].id
}
