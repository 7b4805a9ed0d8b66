package seat

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

const (
	// A holder is late after this long plus a slow machine's time for the work. Another is then asked too.
	lateAfter = time.Second
	// A late holder that none can replace is given up when it has taken this many times as long.
	lateLimit = 30
	// After a failed check, so many holders of each seat are asked at most.
	maxOpinions = 4
	maxEpochs   = 16
	// maxCalls bounds the calls of one exchange that are out at once.
	maxCalls = 2 * maxOpinions * blind.SeatCount
)

var (
	errLate     = errors.New("it was late with a product")
	errNewEpoch = wire.Refuse(wire.Unavailable, "the epoch of a blind stage keeps changing; ask again")
	errClosing  = wire.Refuse(wire.Unavailable, "the entry is stopping")
)

// An attempt is one holder's part in an exchange. It ends with a reply or an error.
type attempt struct {
	outcome
	sent         time.Time
	late, closed bool
}

func (a *attempt) replied() bool { return a.closed && a.err == nil }

// An exchange gets one product from the seats. Every holder of a seat that it asks gets the same bytes, all in one epoch.
type exchange struct {
	*Stage
	product *blind.Product

	epoch    refresh.Epoch
	epochs   int // tried
	patience time.Duration
	outcomes chan outcome
	attempts [blind.SeatCount][]attempt
	out      int // calls
	// wanted is the number of replies to get from each seat.
	wanted   int
	vacancy  vacancy
	accepted [blind.SeatCount]*line
}

func (x *exchange) run() error {
	v := x.view()
	x.begin(v.epoch)
	x.patience = lateAfter + time.Duration(work(x.Layout, x.product.Request))
	timer := time.NewTimer(x.patience)
	defer timer.Stop()
	defer x.release()
	for ; ; v = x.view() {
		complete, vacant, err := x.fill(v)
		if errors.Is(err, errNewEpoch) && x.epochs < maxEpochs {
			x.product.Mask() // Holders on either side of a refresh must not get shares of one mask.
			x.begin(v.epoch)
			continue
		} else if err != nil {
			return err
		}
		if complete {
			if x.judge() {
				return nil
			}
			if x.wanted++; x.wanted > maxOpinions {
				x.Entry.Recheck()
				return x.wrong()
			}
			continue
		}
		var changed <-chan struct{}
		if vacant {
			changed = v.changed
			timer.Reset(vacancyRetry)
		}
		select {
		case result := <-x.outcomes:
			if x.hear(result); x.wanted == maxOpinions && result.err == nil && !x.awaitsTimely() && x.judge() { // The other late ones may not be needed.
				return nil
			}
		case <-timer.C:
			timer.Reset(x.checkTime())
		case <-changed:
		case <-x.ctx.Done():
			return errClosing
		}
	}
}

// begin forgets any earlier epoch's calls and replies.
func (x *exchange) begin(epoch refresh.Epoch) {
	x.release()
	x.epoch, x.epochs, x.wanted = epoch, x.epochs+1, 1
	x.outcomes, x.out, x.attempts = make(chan outcome, maxCalls), 0, [blind.SeatCount][]attempt{}
}

// fill asks as many holders as each seat needs. complete says that every seat has replied, and that no more replies are worth waiting for.
func (x *exchange) fill(v *view) (complete, vacant bool, err error) {
	complete = true
	x.vacancy.advance(time.Now(), v.mending)
	for seat := range x.attempts {
		var replies, timely, late int
		for _, a := range x.attempts[seat] {
			switch {
			case a.replied():
				replies++
			case !a.closed && a.late:
				late++
			case !a.closed:
				timely++
			}
		}
		if replies+timely < x.wanted && v.epoch != x.epoch {
			return false, false, errNewEpoch
		}
		for replies+timely < x.wanted && x.askNext(v, seat) {
			timely++
		}
		awaited := timely
		if x.wanted == maxOpinions { // The product is about to be given up, and a late reply may be the right one.
			awaited += late
		}
		complete = complete && replies > 0 && (replies >= x.wanted || awaited == 0)
		if replies+timely+late > 0 {
			continue
		}
		if vacant, x.vacancy.begun = true, true; x.vacancy.isOver(x.Layout) {
			return false, true, x.vacant(v, seat)
		}
	}
	return complete, vacant, nil
}

// askNext asks the best holder of a seat that has not been asked, or that refused a while ago while the seat has no other.
func (x *exchange) askNext(v *view, seat int) bool {
	now := time.Now()
	var passed []*line
	for x.out < maxCalls {
		var best choice
		for _, c := range v.seats[seat] {
			if !slices.Contains(passed, c.line) && x.mayAsk(c.line, now) &&
				(best.line == nil || c.reluctance < best.reluctance || c.reluctance == best.reluctance && c.cost(now) < best.cost(now)) {
				best = c
			}
		}
		if best.line == nil {
			break
		}
		// A revocation counts from the moment that it is known, however new the view is.
		if x.Members.Leased(best.ID) && best.ask(x.epoch, x.product.Request, x.product.Masked[seat], x.outcomes) {
			x.attempts[seat] = append(x.attempts[seat], attempt{outcome: outcome{from: best.line}, sent: now})
			x.out++
			return true
		}
		passed = append(passed, best.line)
	}
	return false
}

// mayAsk waits twice as long each time that a holder has lost its line with this product, since probes need that line too.
func (x *exchange) mayAsk(l *line, now time.Time) bool {
	pause := vacancyRetry
	for _, a := range x.attempts[l.Seat] {
		if a.from.ID != l.ID {
			continue
		}
		if a.err == nil || !x.vacancy.begun || x.vacancy.isOver(x.Layout) || now.Sub(a.sent) < pause {
			return false
		}
		if a.lost {
			pause *= 2
		}
	}
	return true
}

func (x *exchange) hear(result outcome) {
	x.out--
	for i := range x.attempts[result.from.Seat] {
		if a := &x.attempts[result.from.Seat][i]; a.from == result.from && !a.closed {
			if a.outcome, a.closed = result, true; result.lost && !a.late && x.ctx.Err() == nil {
				x.Entry.Failover(a.from.ID, result.err)
			}
		}
	}
}

func (x *exchange) awaitsTimely() bool {
	return slices.ContainsFunc(slices.Concat(x.attempts[:]...), func(a attempt) bool { return !a.closed && !a.late })
}

// checkTime marks the holders that are late, and returns how soon to look again.
func (x *exchange) checkTime() time.Duration {
	next := x.patience
	for seat := range x.attempts {
		for i := range x.attempts[seat] {
			switch a, waited := &x.attempts[seat][i], time.Since(x.attempts[seat][i].sent); {
			case a.closed:
			case waited < x.patience:
				next = min(next, x.patience-waited)
			case !a.late:
				a.late = true
				x.Entry.Failover(a.from.ID, errLate)
			case waited >= lateLimit*x.patience:
				a.from.channel.Close(fmt.Errorf("no product came in %s", waited.Round(time.Second)))
			}
		}
	}
	return next
}

func (x *exchange) vacant(v *view, seat int) error {
	if v.epoch.IsZero() && v.mending {
		return wire.Refuse(wire.Unavailable, "the shares of seats %s to %s could not be verified in %s; try again later, and if it lasts, tell the publisher",
			x.seatName(0), x.seatName(2), mendingLimit(x.Layout).Round(time.Second))
	} else if v.epoch.IsZero() && v.missing < 0 {
		return wire.Refuse(wire.Unavailable, "the shares of seats %s to %s do not fit together now; try again later, and if it lasts, tell the publisher", x.seatName(0), x.seatName(2))
	} else if v.epoch.IsZero() {
		seat = v.missing
	}
	cause := ""
	if attempts := x.attempts[seat]; len(attempts) > 0 {
		cause = fmt.Sprintf(" (the last one asked: %v)", attempts[len(attempts)-1].err)
	}
	return wire.Refuse(wire.Unavailable, "no holder of seat %s is available%s; try again later, and if it lasts, tell the publisher", x.seatName(seat), cause)
}

func (x *exchange) seatName(seat int) manifest.Seat {
	return manifest.Seat{Blind: x.Blind, Number: seat + 1}
}

// judge reports whether some three replies pass the check, and then isolates the holders whose replies are wrong.
func (x *exchange) judge() bool {
	var replies [blind.SeatCount][][]byte
	var from [blind.SeatCount][]*line
	for seat, attempts := range x.attempts {
		for _, a := range attempts {
			if a.replied() {
				replies[seat], from[seat] = append(replies[seat], a.reply.Body), append(from[seat], a.from)
			}
		}
	}
	sound, passed := sift(replies, x.product.Accept)
	if !passed {
		return false
	}
	for seat, lines := range from {
		for i, l := range lines {
			if sound[seat]&(1<<i) != 0 {
				x.accepted[seat] = l
			} else {
				x.Entry.Isolate(l.ID)
			}
		}
	}
	return true
}

// sift tries every three replies, and sets a bit for each reply that is among three that pass. Liars at two seats can
// pass together, so failing beside some replies proves nothing. Only a reply that passes beside none is wrong.
func sift(replies [blind.SeatCount][][]byte, accept func([blind.SeatCount][]byte) bool) (sound [blind.SeatCount]uint, passed bool) {
	for i, first := range replies[0] {
		for j, second := range replies[1] {
			for k, third := range replies[2] {
				if accept([...][]byte{first, second, third}) {
					sound[0], sound[1], sound[2], passed = sound[0]|1<<i, sound[1]|1<<j, sound[2]|1<<k, true
				}
			}
		}
	}
	return sound, passed
}

func (x *exchange) wrong() error {
	return wire.Refuse(wire.Failed, "a holder of seat %s, %s or %s returned a wrong product, which the entry has caught and not used; "+
		"to find out which, and to go on without it, the publisher must invite another holder for each of those seats", x.seatName(0), x.seatName(1), x.seatName(2))
}

func (x *exchange) release() {
	for _, attempts := range x.attempts {
		for _, a := range attempts {
			if a.replied() {
				a.reply.Release()
			}
		}
	}
}
