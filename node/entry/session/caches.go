package session

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
)

// A Holding is what one stage has of a session's text as it opens. The zero value is nothing.
type Holding struct {
	Tokens int
	// Replays says that it still has its outputs for all of those.
	Replays bool
	// Resumable, unless nil, returns the last position up to the given one from which its cache can go on.
	Resumable func(position int) int
}

// Starts has the position from which each stage of a route computes. Before that, a stage replays what the next one lacks.
// If it is nil, every stage computes every frame.
type Starts []int

// startsOf has each stage compute as little as it can.
func startsOf(holdings []Holding) Starts {
	starts := make(Starts, len(holdings))
	for stage, h := range slices.Backward(holdings) {
		start := h.Tokens
		if !h.Replays && stage+1 < len(starts) {
			start = min(start, starts[stage+1])
		}
		if h.Resumable != nil {
			start = h.Resumable(start)
		}
		starts[stage] = start
	}
	return starts
}

// First is the first position that any stage computes.
func (s Starts) First() int {
	if len(s) == 0 {
		return 0
	}
	return slices.Min(s)
}

// Computes reports whether a stage runs its layers on the frame at a position.
func (s Starts) Computes(stage, position int) bool { return stage >= len(s) || position >= s[stage] }

// Sends reports whether a stage passes states on in that frame.
func (s Starts) Sends(stage, position int) bool {
	return s.Computes(min(stage+1, max(len(s)-1, 0)), position)
}

// cut shortens a frame so that no stage starts within it.
func (s Starts) cut(position, tokens int) int {
	for _, start := range s {
		if start > position {
			tokens = min(tokens, start-position)
		}
	}
	return tokens
}

// caches has how many of the text's tokens each peer may have kept, on the route or off it. No peer is believed if it claims more.
type caches map[peer.ID]int

// raise notes tokens that were sent round a route.
func (c caches) raise(route routing.Route, tokens int) {
	for _, hop := range route {
		c[hop.Peer] = max(c[hop.Peer], tokens)
	}
}

// lacks is how far a peer is behind the one that has most.
func (c caches) lacks(id peer.ID) (tokens int) {
	for most := range maps.Values(c) {
		tokens = max(tokens, most-c[id])
	}
	return tokens
}

// work is what a route's holders lack together.
func (c caches) work(route routing.Route) (tokens int) {
	for _, id := range route.Holders() {
		tokens += c.lacks(id)
	}
	return tokens
}

// keepShared forgets the caches from the first stage at which two routes part, since those were made from the old holder's states.
func (c caches) keepShared(old, next routing.Route) {
	parted := false
	for stage, hop := range old {
		if parted = parted || hop.Peer != next[stage].Peer; parted {
			delete(c, hop.Peer)
		}
	}
}
