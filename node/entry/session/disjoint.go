package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/routing"
)

func (v *Vote) chooser(i int, take bool) func(Need, Filter) (routing.Route, error) {
	return func(need Need, filter Filter) (routing.Route, error) {
		v.mu.Lock()
		defer v.mu.Unlock()
		before := v.routes[i]
		v.routes[i] = nil
		route, err := v.choose(need, filter)
		if v.routes[i] = before; take {
			v.routes[i] = route
		}
		return route, err
	}
}

// choose finds a fast route that avoids the other sessions' operators, and leaves room for those that have no route yet.
func (v *Vote) choose(need Need, filter Filter) (routing.Route, error) {
	voting, unrouted := 0, 0
	for j, s := range v.sessions {
		if s == nil {
			continue
		}
		if voting++; v.routes[j] == nil {
			unrouted++
		}
	}
	route, err := disjoint{v.router, need, filter, v.router.Topology.Operators()}.first(slices.Concat(v.routes...), unrouted)
	if gap, ok := errors.AsType[*routing.Gap](err); ok {
		if _, err := v.router.Fastest(need, filter); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("there are not %d routes that share no operator: stage %d has too few; ask for fewer --routes", voting, gap.Stage)
	}
	return route, err
}

// disjoint finds routes that share no operator.
type disjoint struct {
	router    *Router
	need      Need
	filter    Filter
	operators audit.Operators
}

// first returns the first of n routes that avoid each other and the taken hops. If the fastest would block the rest, it tries
// that route without each of its holders in turn.
func (d disjoint) first(taken routing.Route, n int) (routing.Route, error) {
	fastest := func(except peer.ID) (routing.Route, error) {
		return d.router.Fastest(d.need, func(h *routing.Holder) bool {
			return h.ID != except && !slices.ContainsFunc(taken, func(hop routing.Hop) bool { return d.operators.Same(hop.Peer, h.ID) }) && d.filter(h)
		})
	}
	best, err := fastest("")
	if err != nil || n == 1 {
		return best, err
	}
	for _, hop := range best { // The first hop is the entry, so the fastest route itself is tried first.
		if route, none := fastest(hop.Peer); none == nil {
			if _, err = d.first(slices.Concat(taken, route), n-1); err == nil {
				return route, nil
			}
		}
	}
	return nil, cmp.Or[error](err, &routing.Gap{Stage: 1})
}
