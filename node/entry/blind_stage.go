package entry

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/node/seat"
	"github.com/gimbal/gimbal/node/shares"
)

// A draining holder comes after any suspect. It is used only so that answers in progress can end.
const drainingReluctance = time.Hour

// A blindStage is the seat.Entry of one blind stage.
type blindStage struct {
	*seat.Stage
	keeper *shares.Keeper
	seats  *Seats
}

// holders returns those of the stage's seats that are connected.
func (b *blindStage) holders() (seats [blind.SeatCount][]holder) {
	for _, h := range b.seats.topology.holders.snapshot() {
		if held, ok := b.seats.manifest.Seat(h.Stage); ok && held.Blind == b.Blind {
			seats[held.Number-1] = append(seats[held.Number-1], h)
		}
	}
	return seats
}

// isSeated reports whether a holder may have shares and products.
func (b *blindStage) isSeated(h holder) bool {
	t := b.seats.topology
	return t.members.Leased(h.ID) && !t.isolation.hasHolder(h.ID)
}

func (b *blindStage) seated(seats [blind.SeatCount][]holder) (seated []shares.Seated) {
	for index, holders := range seats {
		for _, h := range holders {
			if b.isSeated(h) {
				seated = append(seated, shares.Seated{ID: h.ID, Run: h.runKey, Seat: index + 1})
			}
		}
	}
	return seated
}

func (b *blindStage) keepLines(ctx context.Context) {
	defer b.Close()
	defer b.keeper.Close()
	b.seats.topology.holders.follow(ctx, 5*time.Millisecond, time.Second, func() {
		var kept []seat.Holder
		seats := b.holders()
		for index, holders := range seats {
			for _, h := range holders {
				kept = append(kept, seat.Holder{ID: h.ID, Run: h.runKey, Seat: index})
			}
		}
		b.Keep(kept)
		b.keeper.Keep(b.seated(seats))
	})
}

// Seating implements seat.Entry.
func (b *blindStage) Seating() (seat.Seating, <-chan struct{}) {
	changed, seats := b.seats.topology.holders.next(), b.holders()
	view, expected := b.keeper.View(b.seated(seats))
	terms := b.seats.terms()
	seating := seat.Seating{Epoch: view.Epoch, Missing: firstWithout(seats, b.seats.isFit), Expected: expected}
	for index, holders := range seats {
		for _, h := range holders {
			if !slices.Contains(view.Holders[index], h.ID) || !slices.Contains(h.report.Revisions, terms.ID) || !b.isSeated(h) {
				continue
			}
			candidate := seat.Candidate{ID: h.ID, Reluctance: b.seats.failover.router.Penalty(h.ID)}
			if !h.report.Ready {
				candidate.Reluctance += drainingReluctance
			}
			seating.Seats[index] = append(seating.Seats[index], candidate)
		}
	}
	return seating, changed
}

// Changed implements seat.Entry.
func (b *blindStage) Changed() { b.seats.topology.holders.touch() }

// Failover implements seat.Entry.
func (b *blindStage) Failover(holder peer.ID, cause error) {
	s := b.seats
	s.log.Info("a seat's holder failed; trying another", "peer", p2p.Short(holder), "cause", cause)
	s.retries.Add(1)
	s.failover.count.Add(1)
	s.failover.router.Suspect(holder)
	b.Changed()
}

// Isolate implements seat.Entry.
func (b *blindStage) Isolate(holder peer.ID) {
	b.seats.topology.isolation.isolate(holder, isolatedSeatReason)
}

// Recheck implements seat.Entry.
func (b *blindStage) Recheck() { b.keeper.Recheck() }
