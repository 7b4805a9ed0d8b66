package seat

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/keyed"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/transform/refresh"
)

// Leases lapse and suspects cool down with no signal, so a seating is this old at most.
const seatingLife = time.Second

// A Holder is one run of a peer that holds a seat, by its signed grant.
type Holder struct {
	ID, Run peer.ID
	// Seat counts from 0.
	Seat int
}

// A Candidate is a holder that may be given products.
type Candidate struct {
	ID peer.ID
	// Reluctance puts a holder behind all those with less, however fast it is.
	Reluctance time.Duration
}

// A Seating is an epoch, and the holders of each seat that have its share.
type Seating struct {
	Epoch refresh.Epoch
	Seats [blind.SeatCount][]Candidate
	// Missing is the seat, from 0, for want of which there is no epoch, or else -1.
	Missing int
	// Expected says that the holders are on their way to an epoch, or to a later one.
	Expected bool
}

// Entry is a blind stage's view of the entry around it. No method may block for long.
type Entry interface {
	// Seating also returns a channel that closes when that may have changed.
	Seating() (Seating, <-chan struct{})
	// Changed reports that a line has opened or ended.
	Changed()
	// Failover reports that a holder was lost or late with a product.
	Failover(holder peer.ID, cause error)
	// Isolate reports that a holder returned a wrong product.
	Isolate(holder peer.ID)
	// Recheck reports a wrong product for which nobody could be named. A share may have been damaged.
	Recheck()
}

// StageConfig describes a blind stage at an entry. Every field is required.
type StageConfig struct {
	Host    *p2p.Host
	Members *roster.Roster
	Books   Books
	Entry   Entry
	Log     *slog.Logger
	// Blind is the stage's index in the manifest.
	Blind   int
	Layout  blind.Layout
	Weights revision.Weights
}

// A Stage is the blind.Seats of one blind stage. It is safe for concurrent use.
type Stage struct {
	StageConfig
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// latest has the lines of the last product.
	latest [blind.SeatCount]atomic.Pointer[line]

	mu     sync.Mutex
	kept   keyed.Workers[Holder]
	lines  map[peer.ID]*line
	cached *view
}

// A view is a seating, with the open lines of its holders.
type view struct {
	epoch   refresh.Epoch
	seats   [blind.SeatCount][]choice
	missing int
	// mending says that every seat has a live holder, and that an epoch or a line is on its way.
	mending bool
	changed <-chan struct{}
	made    time.Time
}

type choice struct {
	*line
	reluctance time.Duration
}

// NewStage returns a stage with no holders.
func NewStage(c StageConfig) *Stage {
	s := &Stage{StageConfig: c, kept: keyed.Workers[Holder]{}, lines: map[peer.ID]*line{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close ends every line and exchange.
func (s *Stage) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
}

// Keep has lines kept open to just these holders, so that changing to another costs one retry and no dial.
func (s *Stage) Keep(holders []Holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept.Keep(s.ctx, &s.running, holders, s.keepLine)
}

func (s *Stage) keepLine(ctx context.Context, h Holder) {
	retry := backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	for ok := true; ok; ok = backoff.Sleep(ctx, retry.Next(), nil) {
		l, err := s.dial(ctx, h)
		if err != nil {
			s.Log.Debug("cannot open a line to a seat's holder", "peer", p2p.Short(h.ID), "error", err)
			continue
		}
		began, undo := time.Now(), context.AfterFunc(ctx, func() { l.channel.Close(nil) })
		s.change(func() { s.lines[h.ID] = l })
		l.read()
		s.change(func() {
			if s.lines[h.ID] == l { // The holder's next run may have one already.
				delete(s.lines, h.ID)
			}
		})
		if undo(); time.Since(began) > retry.Max {
			retry.Reset()
		}
	}
}

func (s *Stage) change(lines func()) {
	s.mu.Lock()
	lines()
	s.mu.Unlock()
	s.Entry.Changed()
}

func (s *Stage) view() *view {
	s.mu.Lock()
	v := s.cached
	s.mu.Unlock()
	if v != nil && time.Since(v.made) < seatingLife {
		select {
		case <-v.changed:
		default:
			return v
		}
	}
	seating, changed := s.Entry.Seating()
	v = &view{epoch: seating.Epoch, missing: seating.Missing, changed: changed, made: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	opening := false
	for seat, candidates := range seating.Seats {
		for _, c := range candidates {
			if l := s.lines[c.ID]; l != nil && l.Seat == seat {
				v.seats[seat] = append(v.seats[seat], choice{l, c.Reluctance})
			}
		}
		opening = opening || len(candidates) > 0 && len(v.seats[seat]) == 0
	}
	v.mending = seating.Missing < 0 && (seating.Expected || opening)
	s.cached = v
	return v
}

// Uses reports whether a holder may be given a product now.
func (s *Stage) Uses(id peer.ID) bool {
	for _, choices := range s.view().seats {
		if slices.ContainsFunc(choices, func(c choice) bool { return c.ID == id }) {
			return true
		}
	}
	return false
}

// Mending reports whether a seat that cannot serve is worth waiting for, and for how long.
func (s *Stage) Mending() (limit time.Duration, mending bool) {
	return mendingLimit(s.Layout), s.view().mending
}

// Latest returns the holders of the last product, or nil before the first.
func (s *Stage) Latest() (holders []peer.ID) {
	for seat := range s.latest {
		l := s.latest[seat].Load()
		if l == nil {
			return nil
		}
		holders = append(holders, l.ID)
	}
	return holders
}

// Exchange implements blind.Seats.
func (s *Stage) Exchange(p *blind.Product) error {
	x := exchange{Stage: s, product: p}
	err := x.run()
	if err == nil {
		for seat, l := range x.accepted {
			s.latest[seat].Store(l)
		}
	}
	return err
}

// Ask has one holder multiply values that need no mask, such as a probe's, and pays for that as for any product.
// It waits for a line that is still opening, until ctx ends.
func (s *Stage) Ask(ctx context.Context, holder peer.ID, epoch refresh.Epoch, r blind.Request, values []byte) ([]byte, error) {
	outcomes := make(chan outcome, 1)
	for {
		s.mu.Lock()
		l := s.lines[holder]
		s.mu.Unlock()
		if l != nil && l.ask(epoch, r, values, outcomes) {
			break
		}
		if !backoff.Sleep(ctx, vacancyRetry/10, nil) {
			return nil, fmt.Errorf("no line to the holder is open: %w", context.Cause(ctx))
		}
	}
	select {
	case result := <-outcomes:
		return result.reply.Body, result.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
