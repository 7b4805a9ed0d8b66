package sharefaults

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform/refresh"
)

const mostHolders = 8

// scheduleFaults gives each kind of fault a rate of its own, so that a seed may have much of one and none of another.
func (w *world) scheduleFaults() {
	anyHolder := func(fault func(*holder)) func() { return func() { fault(pick(w, w.present())) } }
	for _, fault := range []func(){
		anyHolder((*holder).crash),
		anyHolder(func(h *holder) { h.fuse = 1 + w.random.IntN(4) }),
		func() { pick(w, w.entries).crash() },
		w.partition,
		anyHolder(w.fillDisk),
		w.addHolder,
		anyHolder(w.lose),
		anyHolder(w.lose),
		anyHolder(w.attack),
	} {
		for range pick(w, []int{0, 1, 3, 8}) {
			w.after(w.upTo(chaosTime), fault)
		}
	}
}

// partition puts each holder in reach of some of the entries.
func (w *world) partition() {
	w.note("the network splits")
	w.counts.Partitions++
	for _, e := range w.entries {
		for _, h := range w.holders {
			if e.cut[h] = w.random.IntN(3) == 0; e.cut[h] {
				e.hangUp(h)
			}
		}
	}
	w.after(w.upTo(3*period), w.reconnect)
}

func (w *world) reconnect() {
	for _, e := range w.entries {
		clear(e.cut)
	}
}

func (w *world) fillDisk(h *holder) {
	h.room = w.random.IntN(3)
	w.note("%s has room for %d shares", h.name, h.room)
	w.counts.FullDisks++
	w.after(w.upTo(4*period), func() { h.room = roomy })
}

func (w *world) addHolder() {
	if len(w.present()) < mostHolders {
		w.join(1 + w.random.IntN(refresh.Seats))
	}
}

// lose takes a holder or its share away, even its seat's last. Shamir's scheme survives that in one seat at a time.
func (w *world) lose(h *holder) {
	if !w.mayWeaken(h.seat) || h.leaving || h.hostile {
		return
	}
	switch w.weaken(h.seat); w.random.IntN(5) {
	case 0:
		w.note("%s loses its files", h.name)
		clear(h.shares)
		h.crash()
	case 1:
		w.note("%s will build a wrong share", h.name)
		h.garbles = true
	case 2:
		w.note("%s leaves", h.name)
		h.leaving = true
		h.report()
		w.after(w.upTo(noticeTime), func() { w.depart(h) })
	case 3:
		w.note("%s dies", h.name)
		w.depart(h)
	default:
		w.revoke(h)
	}
}

// revoke reaches each entry in its own time, and the holder serves until then.
func (w *world) revoke(h *holder) {
	w.note("%s is revoked", h.name)
	h.revoked = true
	for _, e := range w.entries {
		w.after(w.upTo(noticeTime), func() { e.revoked[h.id] = true })
	}
	w.after(noticeTime, func() { w.depart(h) })
}

func (w *world) depart(h *holder) {
	if h.departed {
		return
	}
	w.counts.Departures++
	w.weaken(h.seat)
	h.departed, h.went = true, w.clock
	h.hangUp()
	if !slices.ContainsFunc(w.present(), func(other *holder) bool { return other.seat == h.seat }) {
		w.after(w.upTo(period), func() { w.join(h.seat) })
	}
	if w.random.IntN(2) == 0 { // The same person tries another seat.
		w.after(2*noticeTime+w.upTo(time.Second), w.addHolder)
	}
}

// attack has a holder lie in its probes and chunks from now on. It also claims shares that it lacks, to be sent their seeds, and
// passes off a refresh of its own making, which does not list it. It is revoked in the end.
func (w *world) attack(h *holder) {
	if !w.mayWeaken(h.seat) || h.hostile {
		return
	}
	w.note("%s turns hostile", h.name)
	w.counts.Attacks++
	w.weaken(h.seat)
	h.hostile = true
	for _, share := range pick(w, w.present()).Holdings().Shares {
		if _, has := h.shares[share.Record.Epoch()]; !has {
			h.lies.Shares = append(h.lies.Shares, share)
		}
	}
	w.after(w.upTo(2*period), func() {
		w.forge(h)
		h.report()
		w.after(w.upTo(time.Second), func() { w.revoke(h) })
	})
	h.report()
}

func (w *world) forge(h *holder) {
	shares := h.Holdings().Shares
	if len(shares) == 0 {
		return
	}
	from := shares[len(shares)-1].Record
	record := refresh.Record{Deal: from.Deal, Refreshes: from.Refreshes + 1, From: from.Epoch(), Time: uint64(start.Add(w.clock + noticeTime).UnixMilli())}
	for _, other := range w.present() {
		if other != h {
			record.Holders = append(record.Holders, refresh.Holder{ID: other.id, Seat: other.seat})
		}
	}
	guess := []byte("a guess")
	if w.Bug == forgeableSeal {
		guess = secret
	}
	var seed refresh.Seed
	_, _ = w.source.Read(seed[:])
	step := refresh.NewStep(record, seed, guess)
	h.lies.Steps = append(h.lies.Steps, step)
	w.learnSeed(h, step)
}

func (w *world) heal() {
	w.note("the faults stop")
	w.calm = true
	w.reconnect()
	for _, h := range w.holders {
		h.room, h.fuse, h.garbles = roomy, 0, false
	}
}
