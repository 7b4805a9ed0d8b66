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
	// text is the tokens so far, guesses included, and wanted the position of the next state to give out.
	text    []int32
	wanted  int
	earlier *prefix // for the first lap to resume
	lap     *lap
	choose  func() (routing.Route, error)
	// refusals holds the holders that have no room for this session, and failed counts the failed routes that each was on.
	refusals map[peer.ID]*hopError
	failed   map[peer.ID]int

	cached    int
	failovers int
	rotations int // on laps that have closed
}

// weigh leaves out a holder with no room, and moves away from one that keeps being on failed routes, whoever got the blame.
// It favours those that have the prompt's beginning, by their saved work spread over a usual answer.
func (c *course) weigh(h *routing.Holder) bool {
	h.Penalty += time.Duration(max(c.failed[h.ID]-1, 0)) * maxStrikes * strikePenalty
	if c.earlier != nil && !slices.Contains(c.earlier.route, h.ID) {
		const prefillSpeedUp, usualAnswer = 6, 50
		h.Penalty += tokenTime(h.Speed) * time.Duration(len(c.earlier.tokens)) / (prefillSpeedUp * usualAnswer)
	}
	return c.refusals[h.ID] == nil
}

// put replaces the text from position on. At position 0 it is the prompt, of which only the last state is wanted.
func (c *course) put(position int, tokens []int32) {
	c.text = append(c.text[:position], tokens...)
	if position == 0 {
		c.wanted = len(tokens) - 1
		return
	}
	c.wanted = min(c.wanted, position)
	if c.lap != nil {
		c.lap.rewind(position)
	}
}

// push starts what has been put on its way.
func (c *course) push(ctx context.Context) error {
	return c.persist(ctx, func() error { return c.lap.push(c.text, c.wanted) })
}

// receive returns the next states. They last until its next call.
func (c *course) receive(ctx context.Context) (states []float32, err error) {
	err = c.persist(ctx, func() error {
		states, err = c.lap.await(c.text, c.wanted)
		return err
	})
	c.wanted += len(states) / c.entry.Self.Manifest.Config.Width
	return states, err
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
			if ctx.Err() != nil { // The route is sound, and what it has computed can be kept.
				return err
			}
			c.failovers++
			c.close(false)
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
			c.lap, err = c.entry.openLap(ctx, route, c.capacity, c.earlier)
			if err == nil {
				c.cached, c.earlier = max(c.cached, c.lap.cached), nil
			}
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

func (c *course) close(keep bool) {
	if c.lap != nil {
		c.rotations += c.lap.rotations
		c.lap.close(keep)
		c.lap = nil
	}
}
