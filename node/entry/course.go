package entry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/routing"
)

// Routes that may fail in a row, with no token between them.
const maxFailures = 12

// A course is a session's tokens on whatever route works. When a lap fails, it prefills them all on another.
type course struct {
	search
	capacity int // tokens
	// text is the tokens so far, guesses included, and wanted the position of the next state to give out.
	text    []int32
	wanted  int
	earlier *prefix // for the first lap to resume
	lap     *lap
	// failed counts the failed routes that each holder was on.
	failed map[peer.ID]int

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
	return c.hasRoom(h)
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
	c.wanted += len(states) / c.entry.self.Manifest.Config.Width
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
		if err := c.entry.disk.check(); err != nil {
			return err
		}
		if failures == maxFailures {
			return wire.Refuse(wire.Unavailable, "%d routes failed in a row, the last %v; `peernode status` on the entry shows the holders", failures, err)
		}
		c.entry.noteFailure(hop)
		for _, hop := range route {
			c.failed[hop.Peer]++
		}
		backoff.Sleep(ctx, pause.Next(), nil)
	}
}

// open makes sure that there is a lap, and returns the route that it has or tried.
func (c *course) open(ctx context.Context) (routing.Route, error) {
	if c.lap != nil {
		return c.lap.route, nil
	}
	return c.find(ctx, func(route routing.Route) (err error) {
		if c.lap, err = c.entry.openLap(ctx, route, c.need.version, c.capacity, c.earlier); err == nil {
			c.cached, c.earlier = max(c.cached, c.lap.cached), nil
		}
		return err
	})
}

func (c *course) close(keep bool) {
	if c.lap != nil {
		c.rotations += c.lap.rotations
		c.lap.close(keep)
		c.lap = nil
	}
}
