package refresh

import (
	"cmp"
	"slices"
	"time"
)

const (
	// DiskBytesPerDay is what refreshes may write at each holder, unless the period is chosen.
	DiskBytesPerDay = 100e9
	// DefaultPeriod is the shortest that the timer takes, unless it is chosen.
	DefaultPeriod = 10 * time.Minute

	// Joiners and lost holders may cause this many refreshes in a row before they must wait for the budget.
	burst = 3
	// After a refresh, the timer rests this many times as long as it took, up to longestRest.
	restFactor  = 9
	longestRest = time.Minute
	// A joiner is waited for as if it had this speed.
	slowBytesPerSecond = 1e6
)

// A Pace says when to refresh, and how long to wait for others.
type Pace struct {
	// Period is the timer's, and Cost how much time's disk budget one refresh uses.
	Period, Cost time.Duration
	// A missing holder is dropped after Grace, or after Patience if a joiner or a departure needs a refresh.
	Grace, Patience time.Duration
	// Transfer bounds a holder's work on one share.
	Transfer time.Duration
}

// PaceFor returns the pace for a share of so many bytes. A period of zero leaves half of the disk budget to the timer.
func PaceFor(bytes int64, period time.Duration) Pace {
	const patience = 10 * time.Second
	cost := time.Duration(float64(bytes) / DiskBytesPerDay * float64(24*time.Hour))
	period = cmp.Or(period, max(DefaultPeriod, 2*cost))
	return Pace{
		Period: period, Cost: min(cost, period), Grace: min(max(period, patience), 5*time.Minute), Patience: patience,
		Transfer: time.Minute + time.Duration(float64(bytes)/slowBytesPerSecond*float64(time.Second)),
	}
}

// A Reason is why a refresh is owed.
type Reason string

// The reasons, from the most pressing.
const (
	Departure Reason = "a holder has left or been revoked"
	Joiner    Reason = "a joiner needs a share"
	Asked     Reason = "it was asked for"
	Missing   Reason = "a holder is missing"
	Timer     Reason = "its time has come"
)

type schedule struct {
	owed      Reason
	owedSince time.Time
	// stagger keeps entries from all proposing at the same moment.
	stagger time.Duration
	hurried bool
	// paidUntil is when the disk budget will have covered every refresh so far.
	paidUntil time.Time
	// begun is the latest refresh that was seen in progress, from began.
	begun Epoch
	began time.Time
}

// Hurry asks for a refresh now.
func (k *Keeper) Hurry() { k.hurried = true }

// steps returns those that entries have made and that are not yet erased.
func (k *Keeper) steps() (steps []Step) {
	if k.own != nil {
		steps = append(steps, *k.own)
	}
	for _, m := range k.members {
		for _, step := range m.steps {
			if !slices.ContainsFunc(steps, func(s Step) bool { return s.Seed == step.Seed }) {
				steps = append(steps, step)
			}
		}
	}
	return steps
}

func (k *Keeper) stepTo(epoch Epoch) *Step {
	for _, step := range k.steps() {
		if step.Record.Epoch() == epoch {
			return &step
		}
	}
	return nil
}

// chooseNext takes the latest refresh that is worth finishing, whoever began it. Nothing is ever aborted: the others are erased by a later commit.
func (k *Keeper) chooseNext(now time.Time) {
	steps := slices.DeleteFunc(k.steps(), func(s Step) bool {
		rival := k.whole && !k.settled && s.Record.From == k.base.From && s.Record.Epoch().Compare(k.epoch) > 0
		return s.Record.From != k.epoch && !rival
	})
	slices.SortFunc(steps, func(a, b Step) int { return b.Record.Epoch().Compare(a.Record.Epoch()) })
	k.next = nil
	for _, step := range steps {
		// Holders have room for only so many, and the last are kept for when no earlier one can be finished.
		if k.canFinish(step.Record) && (len(steps) >= MaxSteps/2 || k.isWorthFinishing(step.Record, now)) {
			k.begin(step, now)
			return
		}
	}
}

func (k *Keeper) canFinish(r Record) bool {
	epoch := r.Epoch()
	return k.seats(func(m *member) bool { return m.is(Right, epoch) || k.isOnItsWay(m, r) }) == Seats
}

func (k *Keeper) isOnItsWay(m *member, r Record) bool {
	c := m.copies[r.Epoch()]
	return c != nil && !c.onTrial || k.seedFor(m, r.Epoch()) != nil || k.mayFetch(m, r)
}

func (k *Keeper) isWorthFinishing(r Record, now time.Time) bool {
	epoch := r.Epoch()
	stalled := epoch.Compare(k.begun) < 0 || epoch == k.begun && now.Sub(k.began) >= k.config.Patience
	return !k.hasLost(r, now, k.config.Patience) &&
		k.seats(func(m *member) bool { return r.Lists(m.holder()) && !m.is(Wrong, epoch) }) == Seats &&
		// A stalled refresh may need a joiner, or have a wrong share with no third to show which.
		(!stalled || !slices.ContainsFunc(k.members, func(m *member) bool { return !r.Lists(m.holder()) || m.is(Unsure, epoch) }))
}

func (k *Keeper) begin(step Step, now time.Time) {
	if k.next = &step; step.Record.Epoch().Compare(k.begun) > 0 {
		k.begun, k.began, k.hurried = step.Record.Epoch(), now, false
		k.paidUntil = latest(k.paidUntil, now).Add(k.config.Cost)
	}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// timer says when the next refresh is due if nothing else happens.
func (k *Keeper) timer() time.Time {
	made := time.UnixMilli(int64(k.base.Time))
	if made.After(k.since) { // by another clock
		made = k.since
	}
	due := latest(made.Add(k.config.Period), k.paidUntil)
	if k.begun == k.epoch {
		due = latest(due, k.since.Add(min(restFactor*k.since.Sub(k.began), longestRest)))
	}
	return due
}

func (k *Keeper) reason(now time.Time) Reason {
	switch {
	case k.epoch.IsZero():
		return ""
	case slices.ContainsFunc(k.base.Holders, k.isGone):
		return Departure
	case slices.ContainsFunc(k.members, func(m *member) bool {
		return !k.base.Lists(m.holder()) || m.is(Wrong, k.epoch) || !k.isOnItsWay(m, k.base)
	}):
		return Joiner
	case !k.whole:
		return ""
	case k.hurried:
		return Asked
	case k.hasLost(k.base, now, k.config.Grace):
		return Missing
	case !now.Before(k.timer()):
		return Timer
	}
	return ""
}

// propose begins a refresh for all the holders in contact, if one is owed and nothing is worth waiting for.
func (k *Keeper) propose(now time.Time) {
	reason := k.reason(now)
	if k.owed == "" || reason == "" || k.owedSince.Before(k.since) {
		k.owedSince, k.stagger = now, 0
		if reason != "" {
			k.stagger = time.Duration(k.draw(int64(min(k.config.Period, k.config.Patience)/10) + 1))
		}
	}
	if k.owed = reason; reason == "" || k.obstacle(now) != "" {
		return
	}
	record := Record{Deal: k.base.Deal, Refreshes: k.base.Refreshes + 1, From: k.epoch, Time: max(uint64(max(now.UnixMilli(), 0)), k.base.Time+1)}
	for _, earlier := range k.steps() {
		record.Time = max(record.Time, earlier.Record.Time+1)
	}
	for _, m := range k.members {
		record.Holders = append(record.Holders, m.holder())
	}
	var seed Seed
	k.fill(seed[:])
	step := NewStep(record, seed, k.config.Secret)
	k.own, k.begun = &step, Epoch{}
	k.begin(step, now)
}

// obstacle says what the refresh that is owed waits for, if anything.
func (k *Keeper) obstacle(now time.Time) string {
	patience, waited := k.config.Patience, now.Sub(k.owedSince)
	if k.owed == Timer || k.owed == Missing {
		patience = k.config.Grace
	}
	fetching := func(m *member) bool {
		c := m.copies[k.epoch]
		return (c == nil || c.onTrial || c.verdict == unchecked) && m.obeying.failures < maxFailures && k.isOnItsWay(m, k.base)
	}
	// Only the publisher can make departures and new keys, so those need no budget.
	exempt := k.owed == Departure && k.whole || k.owed == Asked ||
		k.seats(func(m *member) bool { return k.base.Lists(m.holder()) }) < Seats && k.stepTo(k.begun) == nil
	switch {
	case k.seats(func(*member) bool { return true }) < Seats:
		return "a holder in every seat"
	case k.whole && !k.settled, waited < k.stagger:
		return "its turn"
	case waited < patience && k.awaits(k.base, now, patience):
		return "a missing holder"
	case k.owed != Departure && now.Sub(k.since) < k.config.Transfer && slices.ContainsFunc(k.members, fetching):
		return "a holder that is getting its share"
	case !exempt && k.paidUntil.Sub(now) > (burst-1)*k.config.Cost:
		return "the disk budget"
	}
	return ""
}
