package sharefaults

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform/refresh"
)

const (
	latency = 30 * time.Millisecond // at most, without faults
	// An entry notices within this time that a line has ended.
	noticeTime = 2 * time.Second
)

type entry struct {
	*world
	name    string
	skew    time.Duration
	keeper  *refresh.Keeper // nil while it is down
	lines   []*line
	revoked map[peer.ID]bool
	cut     map[*holder]bool
}

// A line delivers in order, until it ends. Orders that are on their way then still arrive.
type line struct {
	entry    *entry
	holder   *holder
	keeper   *refresh.Keeper
	ended    bool
	up, down time.Duration // when the last message each way arrives
}

func (e *entry) now() time.Time { return start.Add(e.clock + e.skew) }

func (e *entry) restart() {
	config := refresh.Config{Pace: pace, Secret: secret, Rand: e.source, Revoked: func(id peer.ID) bool { return e.revoked[id] }}
	if e.Bug == stoppedTimer {
		config.Period = time.Hour
	}
	e.keeper, e.lines = refresh.NewKeeper(config), nil
}

func (e *entry) crash() {
	if e.keeper != nil {
		e.note("%s crashes", e.name)
		e.counts.Crashes++
		e.keeper, e.lines = nil, nil
		e.after(e.upTo(period), e.restart)
	}
}

func (e *entry) line(h *holder) *line {
	if i := slices.IndexFunc(e.lines, func(l *line) bool { return l.holder == h }); i >= 0 {
		return e.lines[i]
	}
	return nil
}

func (e *entry) reaches(h *holder) bool {
	l := e.line(h)
	return l != nil && !l.ended
}

func (e *entry) hangUp(h *holder) {
	if l := e.line(h); e.reaches(h) {
		l.ended = true
		e.after(e.upTo(noticeTime), func() {
			e.lines = slices.DeleteFunc(e.lines, func(other *line) bool { return other == l })
			l.keeper.Lose(h.id)
		})
	}
}

func (e *entry) poll() {
	e.after(tick, e.poll)
	if e.keeper == nil {
		return
	}
	for _, h := range e.holders {
		if !h.down && !h.departed && !e.cut[h] && !e.revoked[h.id] && e.line(h) == nil {
			e.lines = append(e.lines, &line{entry: e, holder: h, keeper: e.keeper})
			h.report()
		}
	}
	e.plan()
}

func (l *line) delay(last *time.Duration) time.Duration {
	w := l.entry.world
	delay := w.upTo(latency)
	if !w.calm && w.random.IntN(30) == 0 {
		delay = w.upTo(noticeTime)
	}
	*last = max(*last, w.clock+delay)
	return *last - w.clock
}

func (l *line) isOpen() bool { return !l.ended && l.keeper == l.entry.keeper }

func (l *line) toEntry(deliver func(*refresh.Keeper)) {
	l.entry.after(l.delay(&l.up), func() {
		if l.isOpen() {
			deliver(l.keeper)
			l.entry.plan()
		}
	})
}

func (e *entry) plan() {
	plan := e.keeper.Plan(e.now())
	for _, order := range plan.Orders {
		if l := e.line(e.holder(order.To)); !l.ended {
			if order.Prepare != nil {
				e.noteStep(l.holder, *order.Prepare)
			}
			e.after(l.delay(&l.down), func() { l.holder.obey(l, order.Order) })
		}
	}
	if keeper := e.keeper; plan.Check != nil {
		e.after(e.upTo(5*latency), func() {
			if e.keeper == keeper {
				keeper.Checked(e.probe(plan.Check), e.now())
				e.plan()
			}
		})
	}
	e.checkVerified(e)
}

func (e *entry) probe(check *refresh.Check) []refresh.Verdict {
	replies := make([]*int64, len(check.Subjects))
	for i, subject := range check.Subjects {
		h := e.holder(subject.ID)
		value, has := h.give(check.Epoch)
		if !has && h.trial != nil && h.trial.record.Epoch() == check.Epoch {
			value, has = h.trial.value, true
		}
		if has && e.reaches(h) {
			replies[i] = new(slope(value, h.seat))
		}
	}
	verdicts := check.Judge(func(i int) bool { return replies[i] != nil }, func(a, b int) bool { return *replies[a] == *replies[b] || e.Bug == unprobedShare })
	if slices.Contains(verdicts, refresh.Wrong) {
		e.counts.Rejected++
	}
	e.note("%s probes %s: %v", e.name, check.Epoch, verdicts)
	return verdicts
}

// repair interpolates the share of the line's holder from two others.
func (l *line) repair(epoch refresh.Epoch, sources [refresh.Seats]peer.ID) (share int64, ok bool) {
	e, seat := l.entry, l.holder.seat
	if !l.isOpen() || e.Bug == noRepair {
		return 0, false
	}
	coefficients := [...][refresh.Seats]int64{1: {0, 2, prime - 1}, 2: {(prime + 1) / 2, 0, (prime + 1) / 2}, 3: {prime - 1, 2, 0}}[seat]
	for i, id := range sources {
		if i+1 != seat {
			value, has := e.holder(id).give(epoch)
			if !has || !e.reaches(e.holder(id)) {
				return 0, false
			}
			share = (share + coefficients[i]*value) % prime
		}
	}
	return share, true
}
