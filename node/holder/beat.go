package holder

import (
	"context"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	entrysession "github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
)

// beat tells an entry that this holder is there, and which neighbours are, for as long as it has one of the entry's sessions.
// It waits for no ping, since that could be stuck behind frames on their way here.
func (h *Holder) beat(ctx context.Context, u *uplink, channel *wire.Channel) {
	var ear links.Ear
	for backoff.Sleep(ctx, entrysession.Beat, nil) {
		h.mu.Lock()
		l, busy := h.links, len(u.sessions) > 0
		h.mu.Unlock()
		if busy {
			heard := ear.Heard(l.View())
			channel.Send(control.KindBeat, control.Beat{Heard: heard[:min(len(heard), control.MaxLinks)]})
			continue
		}
		ear = links.Ear{} // What it would hear next is old.
		select {
		case <-ctx.Done():
		case <-u.opened:
		}
	}
}
