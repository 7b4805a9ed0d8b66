package entry

import (
	"context"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/ratchet"
)

// Each step of a holder's token is a synced write.
var stepRate = wire.Rate{PerSecond: 1, Burst: 5}

func (e *Entry) admitHolder(channel *wire.Channel) (*holder, error) {
	standing, err := e.members.Standing(channel.Peer())
	if err != nil {
		return nil, err
	}
	var arrival control.Arrival
	if err := channel.Expect(control.KindArrive, requestTimeout, &arrival); err != nil {
		return nil, err
	}
	if e.links.View().Stale {
		return nil, errStale
	}
	runKey, err := e.members.RunOf(arrival.Presence)
	if err != nil {
		return nil, err
	}
	if len(arrival.Seats) > control.MaxLinks {
		return nil, wire.Refuse(wire.Invalid, "an arrival has at most %d links", control.MaxLinks)
	}
	if !e.tokens.Matches(standing.Member, arrival.Tokens) {
		if !e.isVouchedFor(ratchet.Witness{ID: standing.ID, Run: runKey.String(), Stage: standing.Stage, Seats: arrival.Seats}) {
			e.log.Info("a holder lacks its last token, and waits for its links to vouch for it", "peer", standing.ID)
			return nil, ratchet.ErrOutdated
		}
		e.log.Info("a holder's links vouch for it, so it gets a new token", "peer", standing.ID)
	}
	h := &holder{Member: standing.Member, channel: channel, runKey: runKey}
	return h, e.holders.add(h)
}

// step leaves a holder its old token if the new one cannot be saved.
func (e *Entry) step(h *holder, tokens ratchet.Tokens) error {
	if e.stepRate.Take(h.ID, time.Now()) != nil {
		return nil // The holder tries again at its next lease.
	}
	err := e.tokens.Step(h.Member, tokens)
	if err == nil {
		h.channel.Send(control.KindStep, tokens)
	} else if wire.CodeOf(err) == "" {
		e.log.Warn("cannot save a holder's token", "error", err)
		return nil
	}
	return err
}

// serveHolder reads one holder's channel until it ends.
func (e *Entry) serveHolder(channel *wire.Channel) {
	h, err := e.admitHolder(channel)
	if err != nil {
		channel.Close(err)
		return
	}
	defer context.AfterFunc(e.ctx, func() { channel.Close(nil) })()
	e.log.Info("a holder connected", "peer", p2p.Short(h.ID), "stage", h.Stage)
	e.leases.wake.Send()
	go e.payArrears(h)
	for err == nil {
		var packet wire.Packet
		if packet, err = channel.Receive(); err == nil && packet.Kind == control.KindStep {
			err = wire.On(packet, func(tokens ratchet.Tokens) error { return e.step(h, tokens) })
		} else if err == nil {
			err = e.holders.hear(h, packet)
		}
	}
	channel.Close(err)
	e.holders.remove(h, err)
	if e.ctx.Err() == nil {
		e.log.Info("a holder left", "peer", p2p.Short(h.ID), "stage", h.Stage, "cause", err)
	}
}

// payArrears pays what a crash left owing, without which the holder refuses sessions. The ledger's own retries can be
// seconds away, and a payment can go astray to a stale copy that has the same key.
func (e *Entry) payArrears(h *holder) {
	const attempts = 8
	pause := backoff.Backoff{Min: 25 * time.Millisecond, Max: time.Second}
	for range attempts {
		err := e.ledger.Greet(e.ctx, h.ID)
		if err == nil {
			return
		}
		e.log.Debug("cannot pay a holder yet", "peer", p2p.Short(h.ID), "error", err)
		if h.channel.Err() != nil || !backoff.Sleep(e.ctx, pause.Next(), nil) {
			return
		}
	}
}

var errStale = wire.Refuse(wire.Unavailable, "this entry runs from a stale copy of its folder")
