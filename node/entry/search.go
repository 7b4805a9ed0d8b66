package entry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/routing"
)

// How long a session waits for a route to appear. Holders take a few seconds to find an entry that has just started,
// and a canary may take as long.
const (
	routePatience   = 3 * time.Second
	startUpPatience = 8 * time.Second
)

// A search finds a session a route with room for it.
type search struct {
	entry  *Entry
	need   need
	noWait bool // for a missing stage
	choose func() (routing.Route, error)
	// refusals holds the holders that have no room for this session.
	refusals map[peer.ID]*hopError
}

func (s *search) hasRoom(h *routing.Holder) bool { return s.refusals[h.ID] == nil }

// find returns the route on which open succeeded or failed. It waits a little for a missing stage, and longer for a full one.
func (s *search) find(ctx context.Context, open func(routing.Route) error) (routing.Route, error) {
	if s.refusals == nil {
		s.refusals = map[peer.ID]*hopError{}
	}
	for began, verifying := time.Now(), false; ; {
		changed := s.entry.holders.next()
		route, err := s.choose()
		if gap, ok := errors.AsType[*routing.Gap](err); ok && gap.Unlinked && s.entry.canaries.hurry() {
			verifying = true
		}
		if err == nil {
			err = open(route)
			if hop, ok := errors.AsType[*hopError](err); ok && isNoRoom(err) && len(hop.suspects) > 0 {
				s.refusals[hop.suspects[0]] = hop
				continue
			}
			if wire.CodeOf(err) != wire.Busy {
				return route, err
			}
		} else {
			err = s.explain(err)
		}
		if time.Since(began) >= s.patience(err, verifying) {
			return nil, err
		}
		if !backoff.Sleep(ctx, 200*time.Millisecond, changed) {
			return nil, context.Cause(ctx)
		}
		clear(s.refusals)
	}
}

func isNoRoom(err error) bool {
	return slices.Contains([]wire.Code{wire.Busy, wire.Invalid}, wire.CodeOf(err))
}

// explain gives a holder's own reason if the gap is only where that holder was left out.
func (s *search) explain(err error) error {
	gap, _ := errors.AsType[*routing.Gap](err)
	var reason error
	for _, refusal := range s.refusals {
		if gap != nil && (gap.Unlinked || gap.Stage == refusal.stage) && (reason == nil || wire.CodeOf(refusal) == wire.Busy) {
			reason = refusal.cause
		}
	}
	if reason != nil {
		return reason
	}
	if gap != nil && s.need != (need{}) {
		if _, none := s.entry.ring(need{}, nil).Fastest(); none == nil && s.need.trains {
			return wire.Refuse(wire.Unavailable, "no linked holder of stage %d can train: that needs this release of peernode, and --device cpu", gap.Stage)
		} else if none == nil {
			_, own := s.entry.adapters.Check(s.need.version)
			return cmp.Or(own, adapters.RefuseMissing(gap.Stage))
		}
	}
	return wire.Refuse(wire.Unavailable, "%v", s.entry.canaries.annotate(err))
}

func (s *search) patience(err error, verifying bool) time.Duration {
	switch wire.CodeOf(err) {
	case wire.Busy:
		return maxQueueWait
	case wire.Invalid:
		return 0
	}
	if s.noWait {
		return 0
	}
	if verifying || time.Since(s.entry.started) < startUpPatience {
		return startUpPatience
	}
	return routePatience
}

func (e *Entry) noteFailure(hop *hopError) {
	e.log.Info("a route failed; trying another", "cause", hop)
	e.failovers.Add(1)
	e.suspicion.strike(hop.suspects, time.Now())
}
