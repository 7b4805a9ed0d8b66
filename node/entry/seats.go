package entry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/seat"
	"github.com/gimbal/gimbal/node/shares"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform/refresh"
)

var errUnmeasured = errors.New("the entry is trying its seats; this takes a few tokens' time")

// Seats are the entry's blind stages. The entry's engine needs them as it opens, and they need the entry's holders,
// so they are made first, and work from Start on.
type Seats struct {
	manifest *manifest.Manifest
	// first is the revision that brought these weights.
	first  *revision.Revision
	lineup *lineup
	ledger *ledger.Service
	tasks  *tasks
	keys   []*blind.Key
	stages []*blindStage

	topology *topology
	failover *failover
	log      *slog.Logger
	// trial is why the blind layers have not yet run, or nil once they have.
	trial atomic.Pointer[error]
	// retries counts the holders that were lost or late with a product.
	retries atomic.Int64
}

// OpenSeats reads the keys in an entry's shard. A model with no blind stage has none.
func OpenSeats(r *revision.Revision, shard engine.Shard) (_ *Seats, err error) {
	m := r.Manifest
	s := &Seats{manifest: m, first: r, tasks: newTasks()}
	if len(m.Blind) == 0 {
		return s, nil
	}
	for range m.Blind {
		s.stages = append(s.stages, &blindStage{seats: s})
	}
	s.trial.Store(&errUnmeasured)
	s.keys, err = blind.ReadKeys(shard, m.BlindRanges())
	return s, err
}

// Products is for the entry's engine, which must not run before Start.
func (s *Seats) Products() engine.Products {
	var stages []blind.Seats
	for _, b := range s.stages {
		stages = append(stages, b)
	}
	return blind.NewProducts(s.keys, stages)
}

// start does nothing for a later revision with the same weights.
func (s *Seats) start(c Config, lineup *lineup, first *served) {
	if s.lineup != nil {
		return
	}
	s.lineup, s.ledger, s.topology, s.failover, s.log = lineup, c.Ledger, first.topology, first.failover, c.Log
	for i, b := range s.stages {
		b.Stage = seat.NewStage(seat.StageConfig{Host: c.Host, Members: c.Members, Books: seatBooks{s}, Weights: s.first.Weights, Entry: b, Log: c.Log, Blind: i, Layout: s.keys[i].Layout})
		b.keeper = shares.StartKeeper(shares.KeeperConfig{
			Host: c.Host, Members: c.Members, Log: c.Log, Blind: i, Key: s.keys[i],
			Pace: refresh.PaceFor(s.keys[i].Bytes(), c.Links.Rotate), Weights: string(s.first.Weights), Ask: b.Ask, Changed: b.Changed,
		})
	}
	for _, b := range s.stages {
		s.tasks.start(b.keepLines)
	}
	if len(s.stages) > 0 {
		s.tasks.start(func(ctx context.Context) { s.measure(ctx, first.Stage) })
	}
}

// Close comes once no revision with these weights is served, and before their engine closes.
func (s *Seats) Close() { s.tasks.close() }

// terms is the revision whose pay the seats get. One product serves the sessions of every revision with these weights.
func (s *Seats) terms() *revision.Revision { return cmp.Or(s.lineup.termsOf(s.first.Weights), s.first) }

// seatBooks is the seat.Books of the entry's ledger.
type seatBooks struct{ *Seats }

func (b seatBooks) Price() uint64 { return b.terms().Prices.LayerToken }

func (b seatBooks) Owe(holder peer.ID, tokens, layers int, price uint64) {
	b.ledger.At(manifest.Prices{LayerToken: price}).Owe(holder, tokens, layers)
}

func (b seatBooks) Doubt(holder peer.ID, tokens int) { b.ledger.Doubt(holder, tokens) }

// measure times the entry's stage as soon as every seat has a holder.
func (s *Seats) measure(ctx context.Context, own *stage.Stage) {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
	for ctx.Err() == nil {
		if changed := s.topology.holders.next(); s.vacancy() != nil {
			backoff.Sleep(ctx, time.Second, changed)
		} else if err := own.Measure(); err != nil {
			s.trial.Store(&err)
			backoff.Sleep(ctx, retry.Next(), nil)
		} else {
			s.trial.Store(nil)
			s.topology.holders.touch()
			return
		}
	}
}

// check says why the blind layers can take no new session.
func (s *Seats) check() error {
	if gap := s.vacancy(); gap != nil {
		held, _ := s.manifest.Seat(gap.Stage)
		if limit, mending := s.stages[held.Blind].Mending(); mending {
			return &session.Mending{Cause: gap, Patience: limit}
		}
		return gap
	}
	if err := s.trial.Load(); err != nil {
		return *err
	}
	return nil
}

// vacancy finds a seat that stops its blind stage.
func (s *Seats) vacancy() *routing.Gap {
	for _, b := range s.stages {
		seats := b.holders()
		// While one seat is empty no share is in use, so that seat is looked for first.
		for _, serves := range []func(holder) bool{s.isFit, s.uses} {
			if index := firstWithout(seats, serves); index >= 0 {
				held := manifest.Seat{Blind: b.Blind, Number: index + 1}
				return &routing.Gap{Stage: s.manifest.SeatStage(held), Seat: held.String()}
			}
		}
	}
	return nil
}

func firstWithout(seats [blind.SeatCount][]holder, serves func(holder) bool) int {
	return slices.IndexFunc(seats[:], func(holders []holder) bool { return !slices.ContainsFunc(holders, serves) })
}

func (s *Seats) isFit(h holder) bool {
	return s.topology.unusableUnder(s.terms(), h) == "" && !h.channel.Silent()
}

// uses reports whether a holder has a seat, and serves new sessions there.
func (s *Seats) uses(h holder) bool {
	held, ok := s.manifest.Seat(h.Stage)
	return ok && h.report.Ready && !h.channel.Silent() && s.stages[held.Blind].Uses(h.ID)
}

// whyUnused says why a seat's holder that is not in use is left out, and whether that is no fault of its own.
func (s *Seats) whyUnused(h holder) (why string, fit bool) {
	held, _ := s.manifest.Seat(h.Stage)
	b := s.stages[held.Blind]
	if missing := firstWithout(b.holders(), s.isFit); missing >= 0 && h.report.Ready {
		return "it waits for a holder of seat " + manifest.Seat{Blind: held.Blind, Number: missing + 1}.String(), true
	}
	return cmp.Or(b.keeper.Status().Unused[h.ID], "its share has not yet been checked"), false
}

// allowDeparture refuses a seat's holder that no other could replace.
func (s *Seats) allowDeparture(number int, stays func(peer.ID) bool) error {
	if slices.ContainsFunc(s.topology.holders.snapshot(), func(h holder) bool { return h.Stage == number && stays(h.ID) && s.uses(h) }) {
		return nil
	}
	held, _ := s.manifest.Seat(number)
	return wire.Refuse(wire.Unavailable, "seat %s would be left without a holder; have the publisher run `peernode invite --seat %[1]s --operator NAME`, and leave once that peer serves", held)
}

// latest returns the holder that each seat used last.
func (s *Seats) latest() (holders []peer.ID) {
	for _, b := range s.stages {
		holders = append(holders, b.Latest()...)
	}
	return holders
}

// Refreshes says how each blind stage stands.
func (e *Entry) Refreshes() (all []refresh.Status) {
	for _, b := range e.lineup.current().Seats.stages {
		all = append(all, b.keeper.Status())
	}
	return all
}

// SeatsInUse returns the holder that each seat used last.
func (e *Entry) SeatsInUse() []peer.ID { return e.lineup.current().Seats.latest() }

// HurryRefreshes asks for a refresh of each blind stage now.
func (e *Entry) HurryRefreshes() {
	for _, b := range e.lineup.current().Seats.stages {
		b.keeper.Hurry()
	}
}
