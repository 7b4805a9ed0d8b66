package entry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/node/ratchet"
)

// Each step of a holder's rolling code is a synced write.
var stepRate = wire.Rate{PerSecond: 1, Burst: 5}

// A seat has no links that could vouch for it.
var errSeatOutdated = wire.Refuse(wire.Outdated, "this folder or the entry's is a stale copy (a backup or a clone), or has lost its rolling code (in tokens/); "+
	"run the newest copy of each, or join with a new invite and a new --dir")

// arrivals admits holders, and serves their control channels.
type arrivals struct {
	self      folder.Membership
	members   *roster.Roster
	links     *links.Links
	ledger    *ledger.Service
	log       *slog.Logger
	holders   *holders
	ratchets  *ratchet.Store
	stepRate  *wire.Limiter
	soundings *soundings
	// arrived is called for each holder that is admitted, which then needs a lease.
	arrived func()
}

func (a *arrivals) admit(channel *wire.Channel) (*holder, error) {
	standing, err := a.members.Standing(channel.Peer())
	if err != nil {
		return nil, err
	}
	var arrival control.Arrival
	if err := channel.Expect(control.KindArrive, requestTimeout, &arrival); err != nil {
		return nil, err
	}
	if a.links.View().Stale {
		return nil, errStale
	}
	runKey, err := a.members.RunOf(arrival.Presence)
	if err != nil {
		return nil, err
	}
	if len(arrival.Pins) > control.MaxLinks {
		return nil, wire.Refuse(wire.Invalid, "an arrival has at most %d links", control.MaxLinks)
	}
	if !a.ratchets.Matches(standing.Member, arrival.Codes) {
		if !a.self.Manifest.InRing(standing.Stage) {
			return nil, errSeatOutdated
		}
		if !a.isVouchedFor(ratchet.Witness{ID: standing.ID, Run: runKey.String(), Stage: standing.Stage, Pins: arrival.Pins}) {
			a.log.Info("a holder lacks its last rolling code, and waits for its links to vouch for it", "peer", standing.ID)
			return nil, ratchet.ErrOutdated
		}
		a.log.Info("a holder's links vouch for it, so it gets a new rolling code", "peer", standing.ID)
	}
	h := &holder{Member: standing.Member, channel: channel, runKey: runKey}
	return h, a.holders.add(h)
}

// step leaves a holder its old code if the new one cannot be saved.
func (a *arrivals) step(h *holder, codes ratchet.Codes) error {
	if a.stepRate.Take(h.ID, time.Now()) != nil {
		return nil // The holder tries again at its next lease.
	}
	err := a.ratchets.Step(h.Member, codes)
	if err == nil {
		h.channel.Send(control.KindStep, codes)
	} else if wire.CodeOf(err) == "" {
		a.log.Warn("cannot save a holder's rolling code", "error", err)
		return nil
	}
	return err
}

// serve reads one holder's channel until it ends.
func (a *arrivals) serve(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error {
	defer context.AfterFunc(ctx, func() { channel.Close(nil) })()
	h, err := a.admit(channel)
	if err != nil {
		return err
	}
	a.log.Info("a holder connected", "peer", p2p.Short(h.ID), "holds", a.self.Manifest.StageName(h.Stage))
	a.arrived()
	helpers.Go(func() { a.payArrears(ctx, h) })
	for err == nil {
		var packet wire.Packet
		if packet, err = channel.Receive(); err == nil && packet.Kind == control.KindStep {
			err = wire.On(packet, func(codes ratchet.Codes) error { return a.step(h, codes) })
		} else if err == nil && packet.Kind == control.KindSound {
			helpers.Go(func() { a.soundings.answer(h) })
		} else if err == nil {
			err = a.holders.hear(h, packet)
		}
	}
	channel.Close(err) // before the change is announced, so that no new route includes it
	a.holders.remove(h, err)
	if ctx.Err() == nil {
		a.log.Info("a holder left", "peer", p2p.Short(h.ID), "holds", a.self.Manifest.StageName(h.Stage), "cause", err)
	}
	return err
}

// payArrears pays what a crash left owing, without which the holder refuses sessions. The ledger's own retries can be
// seconds away, and a payment can go astray to a stale copy that has the same key.
func (a *arrivals) payArrears(ctx context.Context, h *holder) {
	const attempts = 8
	pause := backoff.Backoff{Min: 25 * time.Millisecond, Max: time.Second}
	for range attempts {
		err := a.ledger.Greet(ctx, h.ID)
		if err == nil {
			return
		}
		a.log.Debug("cannot pay a holder yet", "peer", p2p.Short(h.ID), "error", err)
		if h.channel.Err() != nil || !backoff.Sleep(ctx, pause.Next(), nil) {
			return
		}
	}
}
