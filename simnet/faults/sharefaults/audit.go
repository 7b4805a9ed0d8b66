package sharefaults

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform/refresh"
)

// The audit follows the arithmetic, and believes no label.
type audit struct {
	// slopes has the R of each epoch.
	slopes map[refresh.Epoch]int64
	// records has those of the epochs with each R, of which there should be one.
	records map[int64][]refresh.Record
	// weak, unless zero, is the seat that is excused, until it has an epoch that is not among the tainted.
	weak    int
	tainted map[refresh.Epoch]bool
}

// knowledge is all that a holder has ever seen. It forgets nothing.
type knowledge struct {
	// known has the R of each share that it has had, or can work out with its seeds.
	known         []int64
	seeds         []refresh.Step
	arrived, went time.Duration
	revoked       bool
}

func (w *world) noteStep(to *holder, step refresh.Step) {
	if _, seen := w.slopes[step.Record.Epoch()]; !seen {
		w.noteEpoch(step.Record, (w.slopes[step.Record.From]+to.expand(step.Seed))%prime)
		w.counts.Refreshes++
	}
}

func (w *world) noteEpoch(record refresh.Record, slope int64) {
	w.slopes[record.Epoch()], w.records[slope] = slope, append(w.records[slope], record)
	for _, h := range w.holders {
		if slices.Contains(h.known, slope) {
			w.checkListed(h, slope)
		}
	}
}

func (w *world) checkListed(h *holder, slope int64) {
	for _, record := range w.records[slope] {
		if !record.Lists(refresh.Holder{ID: h.id, Seat: h.seat}) {
			w.fail(Secrecy, "%s can work out its share of epoch %s, which does not list it", h.name, record.Epoch())
		}
	}
}

func (w *world) learnShare(h *holder, value int64) {
	w.learn(h, slope(value, h.seat))
}

func (w *world) learnSeed(h *holder, step refresh.Step) {
	h.seeds = append(h.seeds, step)
	w.follow(h, step)
}

// follow uses a seed forwards and backwards.
func (w *world) follow(h *holder, step refresh.Step) {
	from := w.slopes[step.Record.From]
	to := (from + h.expand(step.Seed)) % prime
	if slices.Contains(h.known, from) || slices.Contains(h.known, to) {
		w.learn(h, from)
		w.learn(h, to)
	}
}

func (w *world) learn(h *holder, slope int64) {
	if slices.Contains(h.known, slope) {
		return
	}
	h.known = append(h.known, slope)
	w.checkListed(h, slope)
	for _, gone := range w.holders {
		if gone.departed && gone.went+noticeTime < h.arrived && gone.seat != h.seat && slices.Contains(gone.known, slope) {
			w.fail(Secrecy, "%s has the weight together with %s, which had gone before it came", h.name, gone.name)
		}
	}
	for _, step := range h.seeds {
		w.follow(h, step)
	}
}

func (w *world) isRight(h *holder, epoch refresh.Epoch) bool {
	f, has := h.shares[epoch]
	return has && f.value == shareOf(w.slopes[epoch], h.seat)
}

// canBuild reports whether a holder's disk has the right share of an epoch, or what makes it.
func (w *world) canBuild(h *holder, epoch refresh.Epoch) bool {
	if _, has := h.shares[epoch]; has {
		return w.isRight(h, epoch)
	}
	step, has := h.steps[epoch]
	return has && w.isRight(h, step.Record.From)
}

// hasEpoch reports whether one that counts is on the disks of honest holders of every seat but the excused.
func (w *world) hasEpoch(excused int, counts func(refresh.Epoch) bool, has func(*holder, refresh.Epoch) bool) bool {
	holders := slices.DeleteFunc(w.present(), func(h *holder) bool { return h.hostile })
	for epoch := range w.slopes {
		var seats [refresh.Seats + 1]bool
		seats[0], seats[excused] = true, true
		for _, h := range holders {
			seats[h.seat] = seats[h.seat] || has(h, epoch)
		}
		if !slices.Contains(seats[:], false) && counts(epoch) {
			return true
		}
	}
	return false
}

func (w *world) checkKept() {
	if !w.hasEpoch(w.weak, func(refresh.Epoch) bool { return true }, w.canBuild) {
		w.fail(Kept, "no epoch is left on the disks of every seat")
	}
}

func (w *world) weaken(seat int) {
	w.weak, w.tainted = seat, map[refresh.Epoch]bool{}
	for epoch := range w.slopes {
		w.tainted[epoch] = true
	}
}

// mayWeaken first ends a seat's excuse, if every seat has an epoch that is later than any which could have counted on what it lost.
func (w *world) mayWeaken(seat int) bool {
	failing := slices.ContainsFunc(w.present(), func(h *holder) bool { return h.hostile || h.garbles || h.leaving || h.revoked })
	isLater := func(epoch refresh.Epoch) bool {
		for tainted := range w.tainted {
			if tainted.Compare(epoch) >= 0 {
				return false
			}
		}
		return true
	}
	if !failing && w.hasEpoch(0, isLater, w.isRight) {
		w.weak = 0
	}
	return w.weak == 0 || w.weak == seat
}

func (w *world) checkVerified(e *entry) {
	view := e.keeper.View()
	for _, id := range slices.Concat(view.Holders[:]...) {
		h := w.holder(id)
		if _, has := h.shares[view.Epoch]; has && !h.hostile && !w.isRight(h, view.Epoch) {
			w.fail(Verified, "%s uses %s, whose share of %s is wrong", e.name, h.name, view.Epoch)
		}
	}
}

// unmended returns the first thing that healing has yet to put right.
func (w *world) unmended() (Check, string) {
	for _, e := range w.entries {
		if e.keeper == nil {
			return Mended, e.name + " is down"
		}
		view := e.keeper.View()
		if view.Epoch.IsZero() {
			return Mended, e.name + " has no epoch"
		}
		for _, h := range w.holders {
			if h.departed && slices.Contains(h.known, w.slopes[view.Epoch]) {
				return Secrecy, fmt.Sprintf("%s has gone, and still knows the epoch in use", h.name)
			}
			if !h.departed && (h.hostile || h.down || h.revoked || h.leaving || !slices.Contains(view.Holders[h.seat-1], h.id)) {
				return Mended, fmt.Sprintf("%s does not use %s: %s", e.name, h.name, cmp.Or(e.keeper.Status(e.now()).Unused[h.id], "it is out of contact"))
			}
		}
	}
	for _, h := range w.present() {
		if len(h.shares) != 1 || len(h.steps) > 0 || h.trial != nil {
			return Forgotten, fmt.Sprintf("%s has %d shares and %d seeds", h.name, len(h.shares), len(h.steps))
		}
	}
	return "", ""
}

func (w *world) awaitMending() {
	for deadline := w.clock + healTime; w.failure == nil; w.runFor(tick) {
		check, detail := w.unmended()
		if check == "" {
			return
		}
		if w.clock >= deadline {
			w.fail(check, "%s, %v after healing", detail, healTime)
		}
	}
}

// watchService looks at every entry through a few refreshes.
func (w *world) watchService() {
	const glance = 200 * time.Millisecond
	enough, waited := w.counts.Refreshes+3, make([]time.Duration, len(w.entries))
	for deadline := w.clock + healTime; w.counts.Refreshes < enough; {
		if w.clock > deadline {
			w.fail(Served, "refreshes have stopped")
		}
		if w.runFor(glance); w.failure != nil {
			return
		}
		for i, e := range w.entries {
			view := e.keeper.View()
			if waited[i] += glance; w.canServe(view) {
				waited[i] = 0
			} else if waited[i] >= time.Second {
				w.fail(Served, "%s has had no holder of some seat for %v", e.name, waited[i])
			}
		}
	}
}

func (w *world) canServe(view refresh.View) bool {
	for _, ids := range view.Holders {
		if !slices.ContainsFunc(w.holders, func(h *holder) bool { return slices.Contains(ids, h.id) && w.isRight(h, view.Epoch) }) {
			return false
		}
	}
	return true
}
