package entry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

const (
	// How long a session waits for a route to appear. Holders take a few seconds to find an entry that has just started.
	routePatience   = 3 * time.Second
	startUpPatience = 8 * time.Second
	// Routes that may fail in a row, with no token between them.
	maxFailures = 12
)

// A course is a session's tokens on whatever route works. When a lap fails, it prefills them all on another.
type course struct {
	entry    *Entry
	capacity int  // tokens
	noWait   bool // for a missing stage
	tokens   []int32
	lap      *lap
	choose   func() (routing.Route, error)
	// refusals holds the holders that have no room for this session, and failed counts the failed routes that each was on.
	refusals map[peer.ID]*hopError
	failed   map[peer.ID]int

	failovers int
	rotations int // on laps that have closed
}

// weigh leaves out a holder with no room, and moves away from one that keeps being on failed routes, whoever got the blame.
func (c *course) weigh(h *routing.Holder) bool {
	h.Penalty += time.Duration(max(c.failed[h.ID]-1, 0)) * maxStrikes * strikePenalty
	return c.refusals[h.ID] == nil
}

// extend adds tokens and returns the state that follows them.
func (c *course) extend(ctx context.Context, tokens []int32) (state []float32, err error) {
	c.tokens = append(c.tokens, tokens...)
	err = c.persist(ctx, func() error {
		if state, err = c.lap.feed(c.tokens[c.lap.position:]); err != nil {
			c.failovers++
		}
		return err
	})
	return state, err
}

// persist does work on a lap, and again on another for as long as it is the route that fails.
func (c *course) persist(ctx context.Context, work func() error) error {
	pause := backoff.Backoff{Min: 5 * time.Millisecond, Max: 500 * time.Millisecond}
	for failures := 1; ; failures++ {
		route, err := c.open(ctx)
		if err == nil {
			if err = work(); err == nil {
				return nil
			}
			c.close()
		}
		hop, ok := errors.AsType[*hopError](err)
		if !ok || ctx.Err() != nil {
			return err
		}
		if failures == maxFailures {
			return wire.Refuse(wire.Unavailable, "%d routes failed in a row, the last %v; `peernode status` on the entry shows the holders", failures, err)
		}
		c.entry.Log.Info("a route failed; trying another", "cause", err)
		c.entry.failovers.Add(1)
		c.entry.suspicion.strike(hop.suspects, time.Now())
		for _, hop := range route {
			c.failed[hop.Peer]++
		}
		backoff.Sleep(ctx, pause.Next(), nil)
	}
}

// open makes sure that there is a lap, and returns the route that it has or tried. It waits a little for a missing stage, and longer for a full one.
func (c *course) open(ctx context.Context) (routing.Route, error) {
	began := time.Now()
	for c.lap == nil {
		changed := c.entry.holders.next()
		route, err := c.choose()
		if err == nil {
			c.lap, err = c.entry.openLap(ctx, route, c.capacity)
			if hop, ok := errors.AsType[*hopError](err); ok && isNoRoom(err) && len(hop.suspects) > 0 {
				c.refusals[hop.suspects[0]] = hop
				continue
			}
			if wire.CodeOf(err) != wire.Busy {
				return route, err
			}
		} else {
			err = c.explain(err)
		}
		if time.Since(began) >= c.patience(err) {
			return nil, err
		}
		if !backoff.Sleep(ctx, 200*time.Millisecond, changed) {
			return nil, context.Cause(ctx)
		}
		clear(c.refusals)
	}
	return c.lap.route, nil
}

func isNoRoom(err error) bool {
	return slices.Contains([]wire.Code{wire.Busy, wire.Invalid}, wire.CodeOf(err))
}

// explain gives a holder's own reason if the gap is only where that holder was left out.
func (c *course) explain(err error) error {
	gap, _ := errors.AsType[*routing.Gap](err)
	var reason error
	for _, refusal := range c.refusals {
		if gap != nil && (gap.Unlinked || gap.Stage == refusal.stage) && (reason == nil || wire.CodeOf(refusal) == wire.Busy) {
			reason = refusal.cause
		}
	}
	if reason == nil {
		return wire.Refuse(wire.Unavailable, "%v", c.entry.canaries.annotate(err))
	}
	return reason
}

func (c *course) patience(err error) time.Duration {
	switch wire.CodeOf(err) {
	case wire.Busy:
		return maxQueueWait
	case wire.Invalid:
		return 0
	}
	if c.noWait {
		return 0
	}
	if time.Since(c.entry.started) < startUpPatience {
		return startUpPatience
	}
	return routePatience
}

func (c *course) close() {
	if c.lap != nil {
		c.rotations += c.lap.rotations
		c.lap.close()
		c.lap = nil
	}
}
