package shares

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform/refresh"
)

// An entry that is slower than this to verify a new epoch, besides the time for its probes, pauses its sessions until it has.
const commitPatience = 10 * time.Second

// awaitOtherEntries holds a commit back until every entry in contact has ordered it. One that has not may still be using the old share.
func (h *Holder) awaitOtherEntries(ctx context.Context, entry peer.ID, epoch refresh.Epoch) {
	ctx, cancel := context.WithTimeout(ctx, commitPatience+time.Duration(h.Layout.Bytes())*probeTimePerByte)
	defer cancel()
	wake := func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.linesChanged.Broadcast()
	}
	defer context.AfterFunc(ctx, wake)()
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.lines[entry]; l != nil {
		l.committed = epoch
	}
	h.linesChanged.Broadcast()
	for ctx.Err() == nil && h.isAwaited(epoch) {
		h.linesChanged.Wait()
	}
}

func (h *Holder) isAwaited(epoch refresh.Epoch) bool {
	shares := h.store.Holdings().Shares
	if len(shares) < 2 || shares[0].Record.Epoch().Compare(epoch) >= 0 { // It is not changing over, and so no entry will order that.
		return false
	}
	for _, l := range h.lines {
		if l.committed.Compare(epoch) < 0 {
			return true
		}
	}
	return false
}
