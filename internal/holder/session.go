package holder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/control"
	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/internal/rig"
	"github.com/gimbal/gimbal/internal/stage"
	"github.com/gimbal/gimbal/internal/wire"
)

var errIdle = fmt.Errorf("the session was idle for %s", control.SessionIdle)

// open answers the entry, and serves the session until the entry closes it or ctx ends.
func (h *Holder) open(ctx context.Context, u *uplink, channel *wire.Channel, open control.Open) {
	ctx, cancel := context.WithCancel(ctx)
	slot, passage, err := h.admit(u, channel.Peer(), open, cancel)
	if err != nil {
		cancel()
		h.report()
		channel.Send(control.KindOpened, control.Outcome{Session: open.Session, Refusal: wire.AsRefusal(err)})
		return
	}
	channel.Send(control.KindOpened, control.Outcome{Session: open.Session})
	h.running.Go(func() {
		defer cancel()
		unwatch := channel.Watch()
		err := h.relay(ctx, channel.Peer(), open, slot, passage)
		unwatch()
		passage.Close()
		slot.Release()
		h.mu.Lock()
		delete(u.sessions, open.Session)
		h.sessions--
		h.mu.Unlock()
		if ctx.Err() == nil {
			outcome := control.Outcome{Session: open.Session, Refusal: wire.AsRefusal(err), NotFinite: errors.Is(err, links.ErrNotFinite)}
			if broken, ok := errors.AsType[*links.Break](err); ok {
				outcome.Neighbour = broken.Neighbour
			}
			h.report() // First, so that the entry's next route avoids a link that is gone.
			channel.Send(control.KindLost, outcome)
		}
	})
}

func (h *Holder) admit(u *uplink, entry peer.ID, open control.Open, cancel context.CancelFunc) (*stage.Slot, *links.Passage, error) {
	if limit := h.Self.Manifest.Config.Context; open.Tokens < 1 || open.Tokens > limit {
		return nil, nil, wire.Refuse(wire.Invalid, "a session has from 1 to %d tokens", limit)
	}
	if err := errors.Join(h.mayServe(entry), h.Ledger.Admit(entry, 1)); err != nil {
		return nil, nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stage == nil || h.draining {
		return nil, nil, wire.Refuse(wire.Unavailable, "the holder is starting or stopping")
	}
	slot, err := h.stage.Reserve(open.Tokens)
	if err != nil {
		return nil, nil, err
	}
	passage, err := h.links.Open(open.Session, open.In, open.Out)
	if err != nil {
		slot.Release()
		return nil, nil, err
	}
	u.sessions[open.Session] = cancel
	h.sessions++
	return slot, passage, nil
}

func (h *Holder) mayServe(entry peer.ID) error {
	if !h.Members.Leased(h.Self.ID) || !h.Members.Leased(entry) {
		return wire.Refuse(wire.Unavailable, "the holder's lease has lapsed, or it or the entry is revoked")
	}
	return nil
}

func (h *Holder) relay(ctx context.Context, entry peer.ID, open control.Open, slot *stage.Slot, passage *links.Passage) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := time.AfterFunc(control.SessionIdle, func() { cancel(errIdle) })
	defer idle.Stop()
	session, sealer := open.Session, links.Sealer{Key: open.Key}
	m, wrap := h.Self.Manifest, rig.From(ctx).Layers
	if opened := rig.From(ctx).Opened; opened != nil {
		opened(session, passage.Next())
	}
	width, isLast := m.Config.Width, h.Self.Stage == len(m.Stages)-1
	for {
		frame, x, err := passage.Receive(ctx)
		if err != nil {
			return err
		}
		idle.Reset(control.SessionIdle)
		position, tokens := int(frame.Position), int(frame.Tokens)
		if !sealer.Break(&frame) {
			return passage.Upstream(errors.New("a frame came that the entry did not order"))
		}
		if err := slot.Fits(position, tokens); err != nil || len(x) != tokens*width {
			return passage.Upstream(errors.Join(errors.New("a frame does not fit its session"), err))
		}
		if err := h.mayServe(entry); err != nil {
			return err
		}
		if err := h.Ledger.Earn(entry, tokens, m.Stages[h.Self.Stage].Layers.Len()); err != nil {
			return err
		}
		if wrap == nil {
			err = slot.Forward(position, x)
		} else {
			err = wrap(session, position, x, func() error { return slot.Forward(position, x) })
		}
		if err != nil {
			return err
		}
		if isLast {
			x = x[len(x)-int(frame.Keep)*width:]
		}
		if err := passage.Send(frame, x); err != nil {
			return err
		}
	}
}
