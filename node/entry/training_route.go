package entry

import (
	"context"
	"errors"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// So many routes may fail to open before the tuner is told.
const maxTrainingAttempts = 4

// A stageRun is the entry's own *adapters.Run or *pretraining.Run.
type stageRun interface {
	Embed(tokens []int32, x []float32) error
	Obey(context.Context, control.Order, train.Ends) (control.Result, error)
}

// A trainingRoute is a training session on one route. One goroutine uses it, and after an error only closes it.
type trainingRoute struct {
	*reservation
	run     stageRun
	head    *train.Head
	duplex  duplex
	timeout time.Duration
	silence *time.Timer
	// rotations is by stage.
	rotations []int
	// Any of these may be nil. onStates may change those that leave the entry, onGradient sees each that comes back to it,
	// and onEmbedding takes what is left after its own layers.
	onStates, onGradient func(x []float32)
	onEmbedding          func(tokens []int32, x []float32) error
}

// result is a holder's answer to an order.
type result struct {
	from *holder
	control.Result
}

// findRoute drives a session.Search for a route on which a client can train, from a version if that is defined.
func (t *trainer) findRoute(ctx context.Context, from cid.Cid, settings train.Settings) (*trainingRoute, error) {
	need := session.Need{Version: from, Trains: true}
	search := session.NewSearch(t.sessions, need)
	for failed := 0; ; {
		changed := t.topology.holders.next()
		switch step := search.Next(); step.Action {
		case session.Wait:
			if err := sleep(ctx, step.Duration, changed); err != nil {
				return nil, err
			}
		case session.Open:
			route, err := t.opener.openTraining(ctx, step.Route, settings)
			if err == nil {
				return route, nil
			}
			if search.Refused(err) {
				continue
			}
			_, isFault := errors.AsType[*session.Fault](err)
			failed++
			if err = t.abandon(err); !isFault || failed == maxTrainingAttempts {
				return nil, err
			}
		default:
			return nil, t.failover.refusal(need, step.Err)
		}
	}
}

// abandon turns the failure of a route into a refusal that has the tuner try again.
func (t *trainer) abandon(err error) error {
	fault, ok := errors.AsType[*session.Fault](err)
	if !ok {
		return err
	}
	if err := t.failover.Halted(); err != nil {
		return err
	}
	t.failover.Failover(fault)
	t.sessions.Router.Suspect(fault.Suspects...)
	return wire.Refuse(wire.Unavailable, "the route failed %v", fault)
}

func (o *opener) openTraining(ctx context.Context, route routing.Route, settings train.Settings) (_ *trainingRoute, err error) {
	r := &trainingRoute{reservation: o.newReservation(ctx, route)}
	defer func() {
		if err != nil {
			r.close()
		}
	}()
	run, err := o.adapters.Train(settings)
	if err != nil {
		return nil, err
	}
	r.run, r.head, r.cleanup = run, run.NewHead(), append(r.cleanup, run.Close)
	if err := r.connect(o.links, settings, func(open *control.Open) { open.Training = &settings }); err != nil {
		return nil, err
	}
	r.timeout = limits.Timeout(r.pace, 3*settings.BatchTokens()) // The backward pass costs twice the forward pass.
	if len(o.manifest.Blind) > 0 {                               // The entry's own stage is then the slow one.
		own, _ := o.stage.TokenTime()
		r.timeout = limits.Timeout(r.pace+own, 3*settings.BatchTokens())
	}
	r.silence = r.newTimer(session.Silence(route, r.timeout))
	return r, nil
}

// connect opens the session at the entry's links, and then at every holder.
func (r *trainingRoute) connect(own *links.Links, settings train.Settings, describe func(*control.Open)) (err error) {
	stages := len(r.route)
	r.rotations, r.results = make([]int, stages), make(chan result, stages)
	if in, out := r.ends(); stages == 1 {
		r.duplex = newDuplexLoop(train.Depth(0, 1))
	} else if r.duplex, err = own.OpenDuplex(r.id, in, out, train.Depth(0, stages), settings.BatchTokens()); err != nil {
		return &session.Fault{Cause: err}
	}
	r.cleanup = append(r.cleanup, r.duplex.Close)
	return r.open(func(_ *holder, open *control.Open) { describe(open) })
}

// close ends the session on every stage. Call it once.
func (r *trainingRoute) close() { r.end(false) }

// peers has one for each stage.
func (r *trainingRoute) peers() []peer.ID { return peersOf(r.route) }

// totalRotations counts those of the route's links since it opened.
func (r *trainingRoute) totalRotations() (n int) {
	for _, count := range r.rotations {
		n += count
	}
	return n
}

// order gives every stage an order, and returns their results. ends is nil unless the order is to run a minibatch.
func (r *trainingRoute) order(orderFor func(stage int) control.Order, ends train.Ends) (_ []control.Result, err error) {
	r.silence.Reset(r.timeout)
	defer r.silence.Stop()
	for _, h := range r.holders {
		order := orderFor(h.Stage)
		order.Session = r.id
		h.channel.Send(control.KindOrder, order)
	}
	results := make([]control.Result, len(r.route))
	if results[0], err = r.run.Obey(r.ctx, orderFor(0), ends); err != nil {
		return nil, r.locate(err)
	}
	r.rotations[0] = r.duplex.Rotations()
	for range r.holders {
		select {
		case res := <-r.results:
			if results[res.from.Stage].Session == r.id {
				return nil, blame([]*holder{res.from}, errUnasked)
			}
			results[res.from.Stage], r.rotations[res.from.Stage] = res.Result, min(max(res.Rotations, 0), 1<<24)
		case <-r.ctx.Done():
			return nil, context.Cause(r.ctx)
		}
	}
	return results, nil
}
