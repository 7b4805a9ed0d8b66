package diloco

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// ErrWorkLost says that no holder of some stage has the steps that it was given since the last round.
var ErrWorkLost = errors.New("the steps since the last round are lost")

// Poll is the longest that a holder keeps an answer back, in the hope of finishing.
const Poll = 250 * time.Millisecond

// grace is how long the holders that have answered wait for the rest, at the least.
func (s Shape) grace() time.Duration { return 2*time.Second + time.Duration(s.Values)*100 }

// limit bounds a step when too few have answered to go on without the rest.
func (s Shape) limit() time.Duration { return 15 * s.grace() }

// transfer is how long holders have to fetch so many changes, at 4 Mb/s.
func (s Shape) transfer(changes int) time.Duration {
	return time.Duration(int64(changes)*s.ChangeBytes()) * 2 * time.Microsecond
}

// A voter is a holder in a tally.
type voter struct {
	id     peer.ID
	tokens int
	// out is why the round goes on without it.
	out string

	pledge       *Pledge
	change       Hash
	pledgedTwice bool
	has          []Hash
	result       *Result
	asked        time.Time
	waiting      bool // for its answer
	done         bool // with this step
	// delay is how long the others have waited for it in this round.
	delay time.Duration
}

// A tally closes one stage's round.
type tally struct {
	stage  int
	shape  Shape
	grace  time.Duration
	ballot Ballot
	voters []*voter

	step          Step
	turn          int
	began, quorum time.Time
	ticked        time.Time
	list          []*voter // fixed for Average

	result *Result
	err    error
}

func (t *tally) over() bool { return t.result != nil || t.err != nil }

func (t *tally) where(match func(*voter) bool) []*voter {
	return slices.DeleteFunc(slices.Clone(t.voters), func(v *voter) bool { return v.out != "" || !match(v) })
}

func (t *tally) present() []*voter { return t.where(func(*voter) bool { return true }) }

func (t *tally) pledged() []*voter { return t.where(func(v *voter) bool { return v.pledge != nil }) }

func (t *tally) storing(owner *voter) []*voter {
	return t.where(func(v *voter) bool { return v == owner || slices.Contains(v.has, owner.change) })
}

func (t *tally) enter(step Step, now time.Time) {
	t.step, t.turn, t.began, t.quorum = step, t.turn+1, now, time.Time{}
	for _, v := range t.voters {
		v.asked, v.waiting, v.done, v.result = time.Time{}, false, false, nil
	}
}

func (t *tally) drop(why string, match func(*voter) bool) {
	for _, v := range t.where(match) {
		v.out = why
	}
}

func (t *tally) orders(now time.Time) (orders []Addressed) {
	for _, v := range t.where(func(v *voter) bool { return !t.over() && !v.done && !v.waiting && now.Sub(v.asked) >= Poll }) {
		order := Order{Step: t.step, Ballot: t.ballot, Turn: t.turn, Tokens: v.tokens}
		list := t.list
		if t.step == Gather {
			list = t.pledged()
		}
		for _, owner := range list {
			listed := Listed{Pledge: *owner.pledge}
			for _, store := range t.storing(owner) {
				listed.Stored = append(listed.Stored, store.id)
			}
			order.List = append(order.List, listed)
		}
		v.asked, v.waiting = now, true
		orders = append(orders, Addressed{v.id, t.stage, order})
	}
	return orders
}

func (t *tally) hear(sent Addressed, answer Answer, err error) {
	from := t.where(func(v *voter) bool { return v.id == sent.To })
	if len(from) == 0 || sent.Order.Ballot != t.ballot || sent.Order.Turn != t.turn || t.over() {
		return
	}
	v := from[0]
	v.waiting = false
	switch {
	case err != nil:
		v.out = err.Error()
	case len(answer.Has) > MaxHolders || len(answer.Conflicts) > MaxHolders:
		v.out = "its answer is too long"
	case t.step == Commit:
		v.done = true
		t.takePledge(v, answer.Pledge)
	case t.step == Gather:
		v.has = answer.Has
		t.takeConflicts(answer.Conflicts)
	case answer.Result != nil && len(answer.Result.Weighings) == len(t.list):
		v.result, v.done = answer.Result, true
	}
}

func (t *tally) takePledge(v *voter, pledge *Pledge) {
	if pledge == nil {
		return
	}
	if c, err := openPledge(*pledge, t.ballot); err != nil || pledge.Signer != v.id || c.Tokens != v.tokens {
		v.out = "its commitment is not valid"
	} else {
		v.pledge, v.change = pledge, c.Change
	}
}

func (t *tally) takeConflicts(conflicts []Pledge) {
	for _, rival := range conflicts {
		for _, v := range t.voters {
			if v.id != rival.Signer || v.pledge == nil || v.pledgedTwice {
				continue
			}
			if c, err := openPledge(rival, t.ballot); err == nil && c.Change != v.change {
				v.pledgedTwice, v.out = true, twoFaced
			}
		}
	}
}

const (
	late     = "it was late"
	twoFaced = "it committed to two changes in one round"
)

// outwaited reports whether the step has waited enough for the rest: as long again as the first to finish took.
func (t *tally) outwaited(enough bool, now time.Time) bool {
	if !enough {
		t.quorum = time.Time{}
	} else if t.quorum.IsZero() {
		t.quorum = now
	}
	return enough && now.Sub(t.quorum) >= max(t.grace, t.quorum.Sub(t.began))
}

// delays reports whether a step waits for a voter. In Gather, that is one which is behind most in giving or in taking.
func (t *tally) delays(v *voter) bool {
	if t.step != Gather {
		return !v.done
	}
	return slices.ContainsFunc(t.pledged(), func(owner *voter) bool {
		stores := t.storing(owner)
		if 2*len(stores) <= len(t.present()) {
			return v == owner
		}
		return !slices.Contains(stores, v)
	})
}

func (t *tally) tick(now time.Time) {
	if !t.quorum.IsZero() && !t.over() {
		for _, v := range t.where(t.delays) {
			v.delay += now.Sub(t.ticked)
		}
	}
	t.ticked = now
	for turn := -1; turn != t.turn && !t.over(); {
		turn = t.turn
		switch {
		case len(t.present()) == 0:
			t.err = fmt.Errorf("no holder of stage %d could close the round: %s", t.stage, t.voters[0].out)
		case t.step == Commit:
			t.tickCommit(now)
		case t.step == Gather:
			t.tickGather(now)
		default:
			t.tickAverage(now)
		}
	}
}

func (t *tally) tickCommit(now time.Time) {
	all, done := t.present(), t.where(func(v *voter) bool { return v.done })
	enough := 2*len(done) >= len(all) && len(t.pledged()) > 0
	if len(done) == len(all) || t.outwaited(enough, now) || now.Sub(t.began) >= t.shape.limit()+2*t.grace {
		t.drop(late, func(v *voter) bool { return !v.done })
		t.enter(Gather, now)
	}
}

func (t *tally) tickGather(now time.Time) {
	for _, v := range t.present() { // Each answers within Poll, whatever it has.
		answers := func(other *voter) bool { return !other.waiting || other.asked.After(v.asked.Add(Poll)) }
		if v.waiting && now.Sub(v.asked) >= t.grace && slices.ContainsFunc(t.pledged(), answers) {
			v.out = late
		}
	}
	all, owners := t.present(), t.pledged()
	stocked := 0
	for _, v := range all {
		has := count(owners, func(owner *voter) bool { return slices.Contains(t.storing(owner), v) })
		if v.done = has == len(owners) && (len(all) == 1 || v.has != nil || has == 0); 2*has > len(owners) {
			stocked++
		}
	}
	if count(all, func(v *voter) bool { return v.done }) == len(all) || t.outwaited(2*stocked > len(all), now) ||
		now.Sub(t.began) >= 2*t.grace+t.shape.transfer(len(owners)) {
		t.fix(now)
	}
}

// fix lists the changes that most holders have. While most are honest, the rest can then get each from an honest one.
func (t *tally) fix(now time.Time) {
	for {
		all, owners := t.present(), t.pledged()
		t.list = slices.DeleteFunc(slices.Clone(owners), func(owner *voter) bool { return 2*len(t.storing(owner)) <= len(all) })
		if len(t.list) > 0 || len(owners) == 0 {
			break
		}
		slices.MinFunc(all, func(a, b *voter) int { return cmp.Compare(a.tokens, b.tokens) }).out = late
	}
	if first := t.voters[0]; len(t.list) == 0 && first.tokens > 0 { // Those with tokens come first.
		t.err = fmt.Errorf("stage %d: %w (of one holder: %s)", t.stage, ErrWorkLost, cmp.Or(first.out, "it has restarted"))
	}
	t.enter(Average, now)
}

func (r *Result) equal(other *Result) bool {
	return r != nil && other != nil && r.Root == other.Root && slices.Equal(r.Weighings, other.Weighings)
}

func (t *tally) tickAverage(now time.Time) {
	all, done := t.present(), t.where(func(v *voter) bool { return v.done })
	var most []*voter
	for _, v := range done {
		if same := t.where(func(other *voter) bool { return v.result.equal(other.result) }); len(same) > len(most) {
			most = same
		}
	}
	switch {
	case len(done) == len(all) || t.outwaited(2*len(most) >= len(all), now):
		if 2*len(most) <= len(done) {
			t.err = fmt.Errorf("the holders of stage %d disagree on the round's result, and none has a majority; add a holder to decide between them, or stop the one that is wrong", t.stage)
			return
		}
		t.result = most[0].result
		t.drop(late, func(v *voter) bool { return !v.done })
		t.drop("its result is not the others'", func(v *voter) bool { return !t.result.equal(v.result) })
	case 2*len(most) < len(all) && slices.ContainsFunc(t.list, func(owner *voter) bool { return 2*len(t.storing(owner)) <= len(all) }):
		t.enter(Gather, now) // A holder has gone, and perhaps a listed change with it.
	case now.Sub(t.began) >= t.shape.limit()+2*t.grace+t.shape.transfer(len(t.list)):
		t.drop(late, func(v *voter) bool { return !v.done })
		t.err = fmt.Errorf("too few holders of stage %d averaged in time", t.stage)
	}
}

// report adds the stage's part of a round that has closed.
func (t *tally) report(outcome *Outcome) {
	for _, v := range t.voters {
		verdict := Verdict{Holder: v.id, Stage: t.stage, Tokens: v.tokens, Why: cmp.Or(v.out, late)}
		if at := slices.Index(t.list, v); at >= 0 {
			w := t.result.Weighings[at]
			verdict.Weight, verdict.Accepted, verdict.Why = float64(min(max(w.Weight, 0), fullWeight))/fullWeight, w.Flaw == "", string(w.Flaw)
			if w.Flaw == Malformed && len(t.present()) > 1 {
				outcome.Evidence = append(outcome.Evidence, Evidence{v.id, string(Malformed)})
			}
		} else if v.out == "" && v.pledge == nil {
			verdict.Why = "it has lost its steps"
		}
		if v.pledgedTwice {
			outcome.Evidence = append(outcome.Evidence, Evidence{v.id, twoFaced})
		}
		if v.tokens > 0 {
			outcome.Verdicts = append(outcome.Verdicts, verdict)
		}
		if v.pledge != nil {
			outcome.Bytes += int64(count(t.voters, func(other *voter) bool { return other != v && slices.Contains(other.has, v.change) })) * t.shape.ChangeBytes()
		}
	}
}
