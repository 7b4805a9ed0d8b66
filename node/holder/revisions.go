package holder

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/adapters"
)

// A Loaded is a revision that the holder can compute. It has a Seat, or else a Stage and its Adapters.
type Loaded struct {
	*revision.Revision
	Stage    *stage.Stage
	Adapters *adapters.Loader
	Seat     Seat

	sessions int // Holder.mu guards it
}

// A Seat is the part of a seat's holder that has its share.
type Seat interface {
	HasShare() bool
	Speed() float64
}

// Serve takes sessions under a revision, as long as the holder agrees to its pay.
func (h *Holder) Serve(l Loaded) {
	h.mu.Lock()
	h.loaded = append(h.loaded, &l)
	h.mu.Unlock()
	h.changed.Send()
}

// Drop stops serving a revision, unless it still has sessions.
func (h *Holder) Drop(id revision.ID) bool {
	defer h.changed.Send()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loaded = slices.DeleteFunc(h.loaded, func(l *Loaded) bool { return l.ID == id && l.sessions == 0 })
	return h.find(id) == nil
}

// find runs under mu.
func (h *Holder) find(id revision.ID) *Loaded {
	for _, l := range h.loaded {
		if l.ID == id {
			return l
		}
	}
	return nil
}

// EarnAtSeat is for a product with the share of some weights, at the price of a layer that the entry offers.
// It must be that of a revision with those weights, to which the holder agrees.
func (h *Holder) EarnAtSeat(entry peer.ID, weights revision.Weights, price uint64, tokens int) error {
	h.mu.Lock()
	offered := slices.ContainsFunc(h.loaded, func(l *Loaded) bool {
		return l.Weights == weights && l.Prices.LayerToken == price && h.Revisions.Agrees(l.Revision)
	})
	h.mu.Unlock()
	if !offered {
		return wire.Refuse(wire.Unavailable, "the holder has not agreed to that pay")
	}
	return h.earn(entry, manifest.Prices{LayerToken: price}, tokens)
}
