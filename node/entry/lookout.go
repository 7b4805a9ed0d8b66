package entry

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
)

// A lookout drives a session.Lookout. It marks holders as quiet until they are heard again, and tells the sessions of each change.
type lookout struct {
	holders *holders
	links   *links.Links
	ear     links.Ear
	rules   session.Lookout
	quiet   []*holder
	// seen tells of a change in the holders since the last look.
	seen chan struct{}
}

func (l *lookout) run(ctx context.Context) {
	for backoff.Sleep(ctx, session.Beat, nil) {
		if l.look() {
			continue
		}
		l.ear = links.Ear{} // What it would hear next is old.
		select {
		case <-ctx.Done():
		case <-l.holders.reserved:
		}
	}
}

// look reports whether there is anyone to watch.
func (l *lookout) look() bool {
	t, neighbours := l.holders, l.ear.Heard(l.links.View())
	t.mu.Lock()
	defer t.mu.Unlock()
	var routes [][]peer.ID
	signs, changed := map[peer.ID]session.Sign{}, false
	take := func(h *holder) {
		if _, taken := signs[h.ID]; !taken {
			heard := h.channel.HeardSince(&h.heard) || h.channel.Handling()
			signs[h.ID] = session.Sign{Heard: heard, Vouched: h.vouched || slices.Contains(neighbours, h.ID), RTT: h.channel.RTT()}
			h.vouched = false
		}
	}
	for _, r := range t.reservations {
		if r.ctx.Err() == nil {
			routes = append(routes, r.route.Holders())
			for _, h := range r.holders {
				take(h)
			}
		}
	}
	l.quiet = slices.DeleteFunc(l.quiet, func(h *holder) bool {
		if t.byID[h.ID] != h {
			return true
		}
		if take(h); signs[h.ID].Heard || signs[h.ID].Vouched {
			h.quiet, changed = false, true
		}
		return !h.quiet
	})
	for _, id := range l.rules.Look(routes, signs) {
		if h := t.byID[id]; h != nil && !h.quiet {
			h.quiet, changed, l.quiet = true, true, append(l.quiet, h)
		}
	}
	if changed || len(l.quiet) > 0 && l.seen != t.changed { // A spare may come after a holder has fallen quiet.
		for _, r := range t.reservations {
			r.alert()
		}
	}
	l.seen = t.changed
	return len(signs) > 0
}

// takeBeat believes a holder only about those with which it shares a route.
func (t *holders) takeBeat(from *holder, beat control.Beat) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.reservations {
		if slices.Contains(r.holders, from) {
			for _, h := range r.holders {
				h.vouched = h.vouched || slices.Contains(beat.Heard, h.ID)
			}
		}
	}
}
