package sharefaults

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform/refresh"
)

var (
	errCrashed     = errors.New("crashed")
	errUnreachable = errors.New("the source does not give the share")
)

const roomy = 100 // shares

type file struct {
	record refresh.Record
	value  int64
}

func (f file) share() refresh.Share { return refresh.Share{Record: f.record, Sum: uint32(f.value)} }

// A holder is its own refresh.Disk.
type holder struct {
	*world
	id   peer.ID
	name string
	seat int

	shares   map[refresh.Epoch]file
	steps    map[refresh.Epoch]refresh.Step
	trial    *file
	unsynced []refresh.Epoch
	// room is how many shares fit. With none, nor does a seed.
	room int
	// garbles has its next share built wrongly.
	garbles bool

	down, leaving, departed, hostile bool
	// fuse, unless zero, counts down the writes until a crash.
	fuse      int
	busyUntil time.Duration
	// line and order are those in progress.
	line  *line
	order refresh.Order
	// lies are added to its reports.
	lies refresh.Holdings
	knowledge
}

func (w *world) join(seat int) *holder {
	name := fmt.Sprintf("seat%d-%d", seat, len(w.holders))
	h := &holder{
		world: w, id: peer.ID(name), name: name, seat: seat, room: roomy,
		shares: map[refresh.Epoch]file{}, steps: map[refresh.Epoch]refresh.Step{}, knowledge: knowledge{arrived: w.clock},
	}
	w.holders = append(w.holders, h)
	w.note("%s joins", name)
	return h
}

func (h *holder) Holdings() (held refresh.Holdings) {
	for _, epoch := range slices.SortedFunc(maps.Keys(h.shares), refresh.Epoch.Compare) {
		held.Shares = append(held.Shares, h.shares[epoch].share())
	}
	for _, epoch := range slices.SortedFunc(maps.Keys(h.steps), refresh.Epoch.Compare) {
		held.Steps = append(held.Steps, h.steps[epoch])
	}
	if h.trial != nil {
		held.Trial = new(h.trial.share())
	}
	return held
}

func (h *holder) HasRoom() bool { return len(h.shares) < h.room }

// write makes one change, unless the holder crashes first.
func (h *holder) write(change func()) error {
	if h.fuse > 0 {
		if h.fuse--; h.fuse == 0 {
			h.crash()
		}
	}
	if h.down {
		return errCrashed
	}
	change()
	h.checkKept()
	return nil
}

func (h *holder) save(f file) {
	h.shares[f.record.Epoch()] = f
	h.learnShare(h, f.value)
}

func (h *holder) expand(seed refresh.Seed) int64 {
	if h.Bug == skippedRefresh {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(seed[:]) % prime)
}

func (h *holder) SaveStep(step refresh.Step) error {
	if h.room == 0 {
		return refresh.ErrFull
	}
	return h.write(func() { h.steps[step.Record.Epoch()] = step })
}

func (h *holder) Build(step refresh.Step) error {
	return h.write(func() {
		value := (h.shares[step.Record.From].value + int64(h.seat)*h.expand(step.Seed)) % prime
		if h.garbles {
			value, h.garbles = h.random.Int64N(prime), false
			h.weaken(h.seat)
		}
		h.save(file{step.Record, value})
		switch h.Bug {
		case earlyErasure:
			delete(h.shares, step.Record.From)
		case unsyncedShare:
			h.unsynced = append(h.unsynced, step.Record.Epoch())
		}
	})
}

// give returns what the holder sends when it is asked for its share.
func (h *holder) give(epoch refresh.Epoch) (int64, bool) {
	f, has := h.shares[epoch]
	if h.hostile && h.random.IntN(2) == 0 {
		f.value = h.random.Int64N(prime)
	}
	return f.value, has && !h.down && !h.departed
}

func (h *holder) Fetch(record refresh.Record, sponsor peer.ID) error {
	epoch := record.Epoch()
	var value int64
	var ok bool
	if sponsor != "" {
		value, ok = h.holder(sponsor).give(epoch)
	} else {
		value, ok = h.line.repair(epoch, h.order.Fetch.Sources)
	}
	if !ok {
		return errUnreachable
	}
	return h.write(func() {
		if h.trial = (&file{record, value}); sponsor != "" {
			h.counts.Sponsored++
		} else {
			h.counts.Repaired++
		}
		h.learnShare(h, value)
	})
}

func (h *holder) KeepTrial() error {
	return h.write(func() {
		h.save(*h.trial)
		h.trial = nil
	})
}

func (h *holder) RemoveTrial() error {
	h.trial = nil
	return nil
}

func (h *holder) RemoveShare(epoch refresh.Epoch) error {
	return h.write(func() { delete(h.shares, epoch) })
}

func (h *holder) RemoveStep(to refresh.Epoch) error {
	return h.write(func() {
		if h.Bug != keptSeed {
			delete(h.steps, to)
		}
	})
}

func (h *holder) crash() {
	if h.down || h.departed {
		return
	}
	h.note("%s crashes", h.name)
	h.counts.Crashes++
	h.down, h.trial, h.fuse = true, nil, 0
	for _, epoch := range h.unsynced {
		delete(h.shares, epoch)
	}
	h.unsynced = nil
	h.checkKept()
	h.hangUp()
	h.after(h.upTo(2*period), func() { h.down = false })
}

func (h *holder) hangUp() {
	for _, e := range h.entries {
		e.hangUp(h)
	}
}

func (h *holder) report() {
	report := refresh.Report{Holdings: h.Holdings(), Leaving: h.leaving}
	report.Shares, report.Steps = append(report.Shares, h.lies.Shares...), append(report.Steps, h.lies.Steps...)
	for _, e := range h.entries {
		if l := e.line(h); l != nil {
			l.toEntry(func(k *refresh.Keeper) {
				if k.Hear(h.id, h.seat, report) != nil {
					e.hangUp(h)
				}
			})
		}
	}
}

// obey takes orders in turn. One that has been sent may be obeyed long after its entry has died.
func (h *holder) obey(l *line, order refresh.Order) {
	if order.Prepare != nil {
		h.learnSeed(h, *order.Prepare)
	}
	took := h.upTo(20 * time.Millisecond)
	if order.Prepare != nil || order.Fetch != nil {
		took = h.upTo(time.Second)
	}
	h.busyUntil = max(h.busyUntil, h.clock) + took
	h.after(h.busyUntil-h.clock, func() {
		if h.down || h.departed {
			return
		}
		h.line, h.order = l, order
		err := refresh.Obey(h, order)
		h.note("%s obeys %s: %s: %v", h.name, l.entry.name, describe(order), err)
		h.report()
		l.toEntry(func(k *refresh.Keeper) { k.Done(h.id, err, l.entry.now()) })
	})
}

func describe(o refresh.Order) string {
	switch {
	case o.Prepare != nil:
		return fmt.Sprintf("prepare %s from %s", o.Prepare.Record.Epoch(), o.Prepare.Record.From)
	case o.Fetch != nil:
		return fmt.Sprintf("fetch %s from %q", o.Fetch.Record.Epoch(), string(o.Fetch.Sponsor))
	case o.Keep != nil:
		return fmt.Sprintf("keep %s", o.Keep.Record.Epoch())
	}
	return fmt.Sprintf("commit %s", o.Commit)
}
