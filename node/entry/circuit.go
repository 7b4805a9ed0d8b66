package entry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// So many routes may fail to open before the tuner is told.
const maxCircuitAttempts = 4

// A Circuit is a training session on one route. One goroutine uses it, and after an error only closes it.
type Circuit struct {
	*booking
	settings train.Settings
	run      *adapters.Run
	head     *train.Head
	duplex   *links.Duplex
	stall    time.Duration
	stalled  *time.Timer
	// rotations is by stage.
	rotations []int
	// onGradient, unless nil, sees each that comes back to the entry.
	onGradient func(x []float32)
}

// result is a holder's answer to an order.
type result struct {
	from *holder
	control.Result
}

// OpenCircuit finds a route on which a client can train.
func (e *Entry) OpenCircuit(ctx context.Context, client peer.ID, settings train.Settings) (c *Circuit, err error) {
	leave, err := e.admit(ctx, client, 1)
	if err != nil {
		return nil, err
	}
	s := search{entry: e, need: need{trains: true}}
	s.choose = func() (routing.Route, error) { return e.ring(s.need, s.hasRoom).Fastest() }
	for attempt := 1; ; attempt++ {
		_, err = s.find(ctx, func(route routing.Route) error {
			c, err = e.openCircuit(ctx, route, settings)
			return err
		})
		if err == nil {
			c.cleanup = append(c.cleanup, leave)
			return c, nil
		}
		_, routeFailed := errors.AsType[*hopError](err)
		if err = e.abandon(err); !routeFailed || attempt == maxCircuitAttempts {
			leave()
			return nil, err
		}
	}
}

func (e *Entry) openCircuit(ctx context.Context, route routing.Route, settings train.Settings) (_ *Circuit, err error) {
	c := &Circuit{booking: e.newBooking(ctx, route), settings: settings, rotations: make([]int, len(route))}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.run, err = e.adapters.Train(ctx, settings); err != nil {
		return nil, err
	}
	c.cleanup, c.head, c.results = append(c.cleanup, c.run.Close), c.run.NewHead(), make(chan result, len(route))
	in, out := c.ends()
	if c.duplex, err = e.links.OpenDuplex(c.session, in, out, train.Depth(0, len(route)), settings.BatchTokens()); err != nil {
		return nil, &hopError{cause: err}
	}
	c.cleanup = append(c.cleanup, c.duplex.Close)
	if err := c.open(func(_ *holder, open *control.Open) { open.Training = &settings }); err != nil {
		return nil, err
	}
	c.stalled, c.stall = c.newStall(3 * settings.BatchTokens()) // The way back costs twice the way there.
	return c, nil
}

// abandon turns the failure of a route into a refusal that has the tuner try again.
func (e *Entry) abandon(err error) error {
	if hop, ok := errors.AsType[*hopError](err); ok {
		if err := e.disk.check(); err != nil {
			return err
		}
		e.noteFailure(hop)
		return wire.Refuse(wire.Unavailable, "the route failed %v", hop)
	}
	return err
}

// Close ends the session on every stage. Call it once.
func (c *Circuit) Close() { c.end(false) }

// Route has a peer for each stage.
func (c *Circuit) Route() []peer.ID { return append([]peer.ID{c.entry.self.ID}, c.route.Holders()...) }

// Rotations counts those of the route's links since it opened.
func (c *Circuit) Rotations() (n int) {
	for _, count := range c.rotations {
		n += count
	}
	return n
}

// ShouldMove reports whether a peer of the route is leaving, or may no longer be used.
func (c *Circuit) ShouldMove() bool {
	return c.entry.gate.isDraining() || slices.ContainsFunc(c.entry.holders.snapshot(), func(h holder) bool {
		return c.route[h.Stage].Peer == h.ID && c.entry.unusable(h) != ""
	})
}

// Spares returns the other holders of a stage, those of other operators first.
func (c *Circuit) Spares(stage int) []p2p.Contact {
	e, operators := c.entry, c.entry.holders.operators()
	if stage == 0 {
		return e.contacts(slices.Sorted(slices.Values(otherEntries(e.members))))
	}
	var others, kin []peer.ID
	for _, h := range e.holders.snapshot() {
		switch own := c.route[stage].Peer; {
		case h.Stage != stage || h.ID == own || !e.members.Leased(h.ID):
		case operators.Same(h.ID, own) || e.unusable(h) != "":
			kin = append(kin, h.ID)
		default:
			others = append(others, h.ID)
		}
	}
	return e.contacts(append(others, kin...))
}

// Order has every stage do something other than a lesson, and returns their results.
func (c *Circuit) Order(orderFor func(stage int) control.Order) ([]control.Result, error) {
	results, err := c.order(orderFor, nil)
	return results, c.entry.abandon(err)
}

func (c *Circuit) order(orderFor func(stage int) control.Order, ends train.Ends) (_ []control.Result, err error) {
	c.stalled.Reset(c.stall)
	defer c.stalled.Stop()
	for _, h := range c.holders {
		order := orderFor(h.Stage)
		order.Session = c.session
		h.channel.Send(control.KindOrder, order)
	}
	results := make([]control.Result, len(c.route))
	if results[0], err = c.run.Obey(c.ctx, orderFor(0), ends); err != nil {
		return nil, c.locate(err)
	}
	c.rotations[0] = c.duplex.Rotations()
	for range c.holders {
		select {
		case r := <-c.results:
			if results[r.from.Stage].Session == c.session {
				return nil, blame([]*holder{r.from}, errUnasked)
			}
			results[r.from.Stage], c.rotations[r.from.Stage] = r.Result, min(max(r.Rotations, 0), 1<<24)
		case <-c.ctx.Done():
			return nil, context.Cause(c.ctx)
		}
	}
	return results, nil
}
