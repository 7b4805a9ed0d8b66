package holder

import (
	"context"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/ratchet"
)

func (h *Holder) obey(ctx context.Context, u *uplink, channel *wire.Channel, packet wire.Packet) error {
	switch packet.Kind {
	case control.KindLease:
		h.mu.Lock()
		u.stepDue = true
		h.mu.Unlock()
		return wire.On(packet, func(tenancy custody.Tenancy) error { return h.Members.Renew(h.ctx, tenancy) })
	case control.KindStep:
		return wire.On(packet, func(saved ratchet.Codes) error {
			_ = h.codes.Finish(channel.Peer(), saved.Next) // Until it is saved, both codes are kept.
			return nil
		})
	case control.KindRevoked:
		return wire.On(packet, func(list []signed.Value[custody.Revocation]) error {
			if err := h.Members.Accept(list); err != nil {
				h.Log.Warn("cannot keep a revocation", "error", err)
			}
			return nil
		})
	case control.KindAdvice:
		return wire.On(packet, func(advice control.Advice) error { return h.takeAdvice(u, advice) })
	case control.KindSounded:
		h.noteSounded(u)
	case control.KindVerdict:
		return wire.On(packet, h.takeVerdict)
	case control.KindOpen:
		return wire.On(packet, func(open control.Open) error {
			h.open(ctx, u, channel, open)
			return nil
		})
	case control.KindOrder:
		return wire.On(packet, func(order control.Order) error { return h.order(u, order) })
	case control.KindClose:
		return wire.On(packet, func(closing control.Close) error {
			h.close(u, channel.Peer(), closing)
			return nil
		})
	}
	return nil
}

func (h *Holder) takeAdvice(u *uplink, advice control.Advice) error {
	if len(advice.Sponsors) > control.MaxSponsors || len(advice.Entries) > p2p.MaxEntries {
		return errors.New("the entry's advice is too long")
	}
	for _, contact := range slices.Concat(advice.Sponsors, advice.Entries) {
		h.Host.Learn(contact)
	}
	for _, entry := range advice.Entries {
		h.Host.Book.AddEntry(entry.ID)
	}
	advice.Unused, advice.Gap.Seat = printable.Line(advice.Unused), printable.Line(advice.Gap.Seat)
	h.mu.Lock()
	u.advice = advice
	h.mu.Unlock()
	h.advise()
	h.changed.Send()
	return nil
}

func (h *Holder) takeVerdict(verdict control.Verdict) error {
	h.mu.Lock()
	l := h.links
	h.mu.Unlock()
	if len(verdict.Links) > control.MaxLinks {
		return errors.New("the entry's verdict is too long")
	}
	if l != nil {
		l.Judge(verdict.Links, verdict.Passed)
	}
	return nil
}
