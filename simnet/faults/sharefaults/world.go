package sharefaults

import (
	"encoding/binary"
	"fmt"
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform/refresh"
)

// Shares are numbers modulo a prime.
const (
	prime  = 1<<31 - 1
	weight = 123456789
)

var (
	start  = time.Unix(1_800_000_000, 0)
	secret = []byte("known to entries")
)

// slope returns R, given a seat's W + seat R.
func slope(share int64, seat int) int64 {
	inverse := [...]int64{1: 1, 2: (prime + 1) / 2, 3: (2*prime + 1) / 3}
	return (share - weight + prime) % prime * inverse[seat] % prime
}

func shareOf(slope int64, seat int) int64 { return (weight + int64(seat)*slope) % prime }

type event struct {
	at  time.Duration
	run func()
}

type world struct {
	Options
	source  *rand.ChaCha8
	random  *rand.Rand
	clock   time.Duration
	events  []event // in order
	hash    hash.Hash64
	counts  Counts
	failure *Failure

	entries []*entry
	holders []*holder // all that there have been
	calm    bool
	audit
}

func newWorld(seed uint64, o Options) *world {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	source := rand.NewChaCha8(key)
	return &world{Options: o, source: source, random: rand.New(source), hash: fnv.New64a(), audit: audit{slopes: map[refresh.Epoch]int64{}, records: map[int64][]refresh.Record{}}}
}

func (w *world) found() {
	var founders []refresh.Holder
	for seat := 1; seat <= refresh.Seats; seat++ {
		for range 1 + w.random.IntN(2) {
			founders = append(founders, refresh.Holder{ID: w.join(seat).id, Seat: seat})
		}
	}
	deal, _ := refresh.NewDeal(founders, start, w.source) // The source cannot fail.
	w.noteEpoch(deal, w.random.Int64N(prime))
	for _, h := range w.holders {
		h.save(file{deal, shareOf(w.slopes[deal.Epoch()], h.seat)})
	}
	for i := range 1 + w.random.IntN(3) {
		e := &entry{world: w, name: fmt.Sprintf("entry%d", i), skew: w.upTo(4*time.Second) - 2*time.Second, revoked: map[peer.ID]bool{}, cut: map[*holder]bool{}}
		w.entries = append(w.entries, e)
		w.after(w.upTo(tick), e.restart)
		w.after(w.upTo(tick), e.poll)
	}
}

func (w *world) after(d time.Duration, run func()) {
	at := w.clock + d
	w.events = slices.Insert(w.events, sort.Search(len(w.events), func(i int) bool { return w.events[i].at > at }), event{at, run})
}

func (w *world) runFor(d time.Duration) {
	for end := w.clock + d; w.failure == nil; {
		if len(w.events) == 0 || w.events[0].at > end {
			w.clock = end
			return
		}
		next := w.events[0]
		w.clock, w.events = next.at, w.events[1:]
		next.run()
	}
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) note(format string, args ...any) {
	line := fmt.Sprintf("%9.3f %s\n", w.clock.Seconds(), fmt.Sprintf(format, args...))
	_, _ = w.hash.Write([]byte(line))
	if w.Trace != nil {
		_, _ = w.Trace.Write([]byte(line))
	}
}

func (w *world) fail(check Check, format string, args ...any) {
	if w.failure == nil {
		w.failure = &Failure{check, w.clock, fmt.Sprintf(format, args...)}
		w.note("%v", w.failure)
	}
}

// present returns the holders that have not gone for good.
func (w *world) present() []*holder {
	return slices.DeleteFunc(slices.Clone(w.holders), func(h *holder) bool { return h.departed })
}

func (w *world) holder(id peer.ID) *holder {
	return w.holders[slices.IndexFunc(w.holders, func(h *holder) bool { return h.id == id })]
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }
