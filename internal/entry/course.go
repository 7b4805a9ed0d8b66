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
	capacity int // tokens
	tokens   []int32
	lap      *lap
	choose   func() (routing.Route, error)
	// refusals holds the holders that have no room for this session.
	refusals map[peer.ID]error

	failovers int
	rotations int // on laps that have closed
}

// extend adds tokens and returns the state that follows them.
func (c *course) extend(ctx context.Context, tokens []int32) ([]float32, error) {
	c.tokens = append(c.tokens, tokens...)
	pause := backoff.Backoff{Min: 5 * time.Millisecond, Max: 500 * time.Millisecond}
	for failures := 1; ; failures++ {
		err := c.open(ctx)
		if err == nil {
			var state []float32
			if state, err = c.lap.feed(c.tokens[c.lap.position:]); err == nil {
				return state, nil
			}
			c.failovers++
			c.close()
		}
		hop, ok := errors.AsType[*hopError](err)
		if !ok || ctx.Err() != nil {
			return nil, err
		}
		if failures == maxFailures {
			return nil, wire.Refuse(wire.Unavailable, "%d routes failed in a row, the last %v; `peernode status` on the entry shows the holders", failures, err)
		}
		c.entry.Log.Info("a route failed; trying another", "cause", err)
		c.entry.holders.suspect(hop.suspects)
		backoff.Sleep(ctx, pause.Next(), nil)
	}
}

// open makes sure that there is a lap. It waits a little for a missing stage, and longer for a full one.
func (c *course) open(ctx context.Context) error {
	began := time.Now()
	for c.lap == nil {
		changed := c.entry.holders.next()
		route, err := c.choose()
		if err == nil {
			c.lap, err = c.entry.openLap(ctx, route, c.capacity)
			if hop, ok := errors.AsType[*hopError](err); ok && isNoRoom(err) && len(hop.suspects) > 0 {
				c.refusals[hop.suspects[0]] = hop.cause
				continue
			}
			if wire.CodeOf(err) != wire.Busy {
				return err
			}
		} else {
			err = c.explain(err)
		}
		if time.Since(began) >= c.patience(err) {
			return err
		}
		if !backoff.Sleep(ctx, 200*time.Millisecond, changed) {
			return context.Cause(ctx)
		}
		clear(c.refusals)
	}
	return nil
}

func isNoRoom(err error) bool {
	return slices.Contains([]wire.Code{wire.Busy, wire.Invalid}, wire.CodeOf(err))
}

// explain prefers a holder's own reason, since the gap is then only where that holder was left out.
func (c *course) explain(gap error) error {
	var reason error
	for _, refusal := range c.refusals {
		if reason == nil || wire.CodeOf(refusal) == wire.Busy {
			reason = refusal
		}
	}
	if reason == nil {
		return wire.Refuse(wire.Unavailable, "%v", gap)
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
