package holder

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/node/control"
)

// An entry waits two seconds for a silent holder.
const soundPatience = 4 * time.Second

var errSilentEntry = errors.New("its entry has gone silent")

// Sound brings Standing up to date: it asks each entry for a sign of life, and has it ask the same of its holders.
func (h *Holder) Sound(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, soundPatience)
	defer cancel()
	var all sync.WaitGroup
	defer all.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, u := range h.uplinks {
		if channel, sounded := u.channel, backoff.NewNudge(); channel != nil {
			u.sounded = sounded
			channel.Send(control.KindSound, struct{}{})
			all.Go(func() {
				if channel.Answers() {
					backoff.Sleep(ctx, soundPatience, sounded)
				}
			})
		}
	}
}

func (h *Holder) noteSounded(u *uplink) {
	h.mu.Lock()
	defer h.mu.Unlock()
	u.sounded.Send()
}
