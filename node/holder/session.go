package holder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
)

var (
	errIdle       = fmt.Errorf("the session was idle for %s", control.SessionIdle)
	errMisfit     = errors.New("a frame does not fit its session")
	errNoRevision = wire.Refuse(wire.Unavailable, "the holder is starting, lacks that revision, or has not agreed to its pay")
	errWanted     = wire.RefuseBusy(time.Minute, "the holder has other work")
	// errKeep ends a session whose cache the entry may resume.
	errKeep = errors.New("the session is closed, and its cache kept")
)

type session struct {
	cache links.Session
	// forget is set, under Holder.mu, once the entry has no more use for the cache.
	forget bool
	end    context.CancelCauseFunc
	ended  chan struct{}
	orders chan control.Order // nil unless it trains
}

// open answers the entry, and serves the session until the entry closes it or ctx ends.
func (h *Holder) open(ctx context.Context, u *uplink, channel *wire.Channel, open control.Open) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if u.sessions[open.Session] != nil || len(u.sessions) >= 2*stage.MaxSessions { // Some may be closing.
		channel.Send(control.KindOpened, control.Outcome{Session: open.Session, Refusal: wire.AsRefusal(wire.RefuseBusy(time.Second, "stage %d is full", h.Self.Stage))})
		return
	}
	l := h.find(open.Revision)
	if l == nil || l.Stage == nil || !h.Revisions.Agrees(l.Revision) {
		channel.Send(control.KindOpened, control.Outcome{Session: open.Session, Refusal: errNoRevision})
		return
	}
	ctx, end := context.WithCancelCause(ctx)
	s, earlier, serve := &session{cache: open.Cache, end: end, ended: make(chan struct{})}, u.closeCache(open.Cache, true), h.serve
	if open.Training != nil || open.Pretraining != nil {
		s.orders = make(chan control.Order, 1)
		serve = func(ctx context.Context, channel *wire.Channel, l *Loaded, open control.Open) (wire.Kind, error) {
			return h.train(ctx, channel, l, open, s.orders)
		}
	}
	u.sessions[open.Session] = s
	h.sessions++
	l.sessions++
	u.opened.Send()
	h.running.Go(func() {
		defer h.noteIfDrained()
		defer end(nil)
		for _, before := range earlier { // It may be finishing a frame.
			<-before.ended
		}
		kind, err := serve(ctx, channel, l, open)
		h.mu.Lock()
		if s.forget {
			l.Stage.Forget(s.cache.CacheKey(channel.Peer()))
		}
		delete(u.sessions, open.Session)
		h.sessions--
		l.sessions--
		h.mu.Unlock()
		close(s.ended)
		if ctx.Err() == nil {
			outcome := control.Outcome{Session: open.Session, Refusal: wire.AsRefusal(err), NotFinite: errors.Is(err, links.ErrNotFinite)}
			if broken, ok := errors.AsType[*links.Break](err); ok {
				outcome.Neighbour = broken.Neighbour
			}
			h.report() // First, so that the entry's next route avoids a link that is gone.
			channel.Send(kind, outcome)
		}
	})
}

func (h *Holder) close(u *uplink, entry peer.ID, closing control.Close) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if u.closeCache(closing.Cache, closing.Keep); closing.Keep {
		return
	}
	for _, l := range h.loaded {
		if l.Stage != nil {
			l.Stage.Forget(closing.Cache.CacheKey(entry))
		}
	}
}

// closeCache ends the sessions that have a cache, and returns them. It runs under Holder.mu.
func (u *uplink) closeCache(cache links.Session, keep bool) (closed []*session) {
	for _, s := range u.sessions {
		if s.cache == cache {
			s.forget, closed = s.forget || !keep, append(closed, s)
			s.end(errKeep)
		}
	}
	return closed
}

// serve returns why the session was refused or ended, and the kind of packet that says so.
func (h *Holder) serve(ctx context.Context, channel *wire.Channel, l *Loaded, open control.Open) (wire.Kind, error) {
	entry := channel.Peer()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	slot, passage, err := h.admit(entry, l, open, func() { cancel(errWanted) })
	if err != nil {
		return control.KindOpened, err
	}
	defer passage.Close()
	defer channel.Watch()()
	channel.Send(control.KindOpened, control.Outcome{Session: open.Session, Cached: slot.Len(), Replays: slot.CanReplay(), Gaps: slot.Gaps(), Branches: slot.Branch()})
	err = (&relay{Holder: h, entry: entry, prices: l.Prices, session: open.Session, slot: slot, passage: passage}).run(ctx, open.Key)
	if _, broken := errors.AsType[*links.Break](err); broken || errors.Is(err, errKeep) { // The entry may go on with another neighbour.
		slot.Keep(open.Cache.CacheKey(entry))
	} else {
		slot.Release()
	}
	return control.KindLost, err
}

func (h *Holder) admit(entry peer.ID, l *Loaded, open control.Open, giveWay func()) (*stage.Slot, *links.Passage, error) {
	if limit := h.Self.Manifest.Config.Context; open.Tokens < 1 || open.Tokens > limit {
		return nil, nil, wire.Refuse(wire.Invalid, "a session has from 1 to %d tokens", limit)
	}
	if err := h.mayOpen(entry, l); err != nil {
		return nil, nil, err
	}
	adapter, err := l.Adapters.Adapter(open.Version)
	if err != nil {
		return nil, nil, err
	}
	var slot *stage.Slot
	if open.Borrows {
		slot, err = l.Stage.Borrow(open.Tokens, open.Cache.CacheKey(entry), giveWay)
	} else {
		slot, err = l.Stage.Reserve(open.Tokens, open.Cache.CacheKey(entry), adapter)
	}
	if err != nil {
		return nil, nil, control.ReserveRefusal(err)
	}
	slot.Limit(open.Resume)
	slot.Expect(max(open.Prompt, 0))
	if usual, _ := l.Stage.TokenTime(); open.Convoy {
		slot.Convoy(usual)
	}
	passage, err := h.links.Open(open.Session, open.In, open.Out, slot)
	if err != nil {
		slot.Keep(open.Cache.CacheKey(entry))
		return nil, nil, err
	}
	return slot, passage, nil
}

// mayOpen says why the holder takes no session from an entry now.
func (h *Holder) mayOpen(entry peer.ID, l *Loaded) error {
	if err := errors.Join(h.mayServe(entry), h.explainUnpaid(h.Ledger.At(l.Prices).Admit(entry, 1))); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining {
		return wire.Refuse(wire.Unavailable, "the holder is stopping")
	}
	return nil
}

// earn comes before the work on so many tokens, and says why the entry may not have it.
func (h *Holder) earn(entry peer.ID, prices manifest.Prices, tokens int) error {
	if err := h.mayServe(entry); err != nil {
		return err
	}
	if tokens == 0 { // A seat's product is often part of a token that is counted already.
		return nil
	}
	return h.explainUnpaid(h.Ledger.At(prices).Earn(entry, tokens, h.Self.Held().Layers.Len()))
}

// explainUnpaid keeps a holder that cannot save receipts from saying that it was sent none.
func (h *Holder) explainUnpaid(err error) error {
	if errors.Is(err, ledger.ErrUnpaid) && h.Dir.IsFull() {
		return wire.Refuse(wire.Unavailable, "the holder's disk is full, so it cannot take payment until its operator frees some space")
	}
	return err
}

func (h *Holder) mayServe(entry peer.ID) error {
	if !h.Members.Leased(h.Self.ID) || !h.Members.Leased(entry) {
		return wire.Refuse(wire.Unavailable, "the holder's lease has lapsed, or it or the entry is revoked")
	}
	return nil
}
