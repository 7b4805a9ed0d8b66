package session

import (
	"errors"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/routing"
)

// A Holder is one that can take sessions now, and what it offers beyond the base model.
type Holder struct {
	routing.Holder
	Trains   bool
	Versions []cid.Cid
	// Quiet is set from when a Lookout says so until the holder is heard again.
	Quiet bool
}

// A Need is what a session asks of its holders. Every holder meets the zero Need.
type Need struct {
	Version cid.Cid
	Trains  bool
}

func (n Need) isMetBy(h Holder) bool {
	return (!n.Trains || h.Trains) && (!n.Version.Defined() || slices.Contains(h.Versions, n.Version))
}

// A Topology is the ring as an entry sees it now. It must be safe for concurrent use.
type Topology interface {
	// Usable returns the entry, and the holders that can take sessions.
	Usable() (entry routing.Holder, holders []Holder)
	// Operators says who runs each connected holder, usable or not.
	Operators() audit.Operators
}

// A Filter leaves a holder out by returning false. It may also add to the holder's penalty. A nil Filter takes every holder.
type Filter func(*routing.Holder) bool

// A Router chooses an entry's routes, and steers them away from suspects. It is safe for concurrent use.
type Router struct {
	Topology Topology
	Stages   int
	// Now is the clock: time.Now outside simulations.
	Now func() time.Time
	// Seated, unless nil, says why the entry's own stage cannot run its blind layers now. No route works without them.
	Seated func() error

	suspects suspects
}

// Candidates returns the entry, and the usable holders that meet a need and pass a filter.
func (r *Router) Candidates(need Need, filter Filter) (entry routing.Holder, candidates []routing.Holder) {
	entry, usable := r.Topology.Usable()
	now := r.Now()
	for _, h := range usable {
		if h.Penalty += r.suspects.penalty(h.ID, now); h.Quiet {
			h.Penalty += quietPenalty
		}
		if need.isMetBy(h) && (filter == nil || filter(&h.Holder)) {
			candidates = append(candidates, h.Holder)
		}
	}
	return entry, candidates
}

// quiet says of each usable holder whether it is.
func (r *Router) quiet() map[peer.ID]bool {
	_, usable := r.Topology.Usable()
	quiet := make(map[peer.ID]bool, len(usable))
	for _, h := range usable {
		quiet[h.ID] = h.Quiet
	}
	return quiet
}

// Ring joins the candidates up by their links.
func (r *Router) Ring(need Need, filter Filter) *routing.Ring {
	entry, candidates := r.Candidates(need, filter)
	return routing.NewRing(entry, r.Stages, candidates)
}

// Fastest returns the cheapest route through the candidates, or a *routing.Gap, or the error of Seated.
func (r *Router) Fastest(need Need, filter Filter) (routing.Route, error) {
	if r.Seated != nil {
		if err := r.Seated(); err != nil {
			return nil, err
		}
	}
	return r.Ring(need, filter).Fastest()
}

// Explain says whether it is the need that stands in the way of a route.
func (r *Router) Explain(need Need, cause error) *NoRoute {
	if gap, ok := errors.AsType[*routing.Gap](cause); ok && need != (Need{}) {
		if _, err := r.Fastest(Need{}, nil); err == nil {
			return &NoRoute{Cause: cause, UnmetAt: gap.Stage}
		}
	}
	return &NoRoute{Cause: cause, UnmetAt: -1}
}

// TokenTime turns the speed that a holder claims, in tokens a second, into the time for one token.
func TokenTime(speed float64) time.Duration {
	return time.Duration(float64(time.Second) / max(speed, 0.01))
}
