package entry

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// A carrier takes an answer's tokens round the ring, and brings their states back. It is a singleRoute, or a vote among several.
type carrier interface {
	// open returns once there is a route with room for the answer.
	open(ctx context.Context) error
	// put adds known tokens: the prompt, and then each that is drawn.
	put(tokens ...int32)
	// send sends a frame, which lasts until the next. Without one, it sends as much of the prompt as the route takes.
	send(ctx context.Context, f tree.Frame) error
	// isDue reports whether to receive before guessing more.
	isDue() bool
	// receive returns the states of the next frame, which last until its next call. If the route is new, it restarts instead:
	// it returns the state of the last known token, and the frames that were on their way are lost.
	receive(ctx context.Context) (states []float32, restart bool, err error)
	// route leaves out the costs of the entry's own stage.
	route() speculate.Route
	// close sums the answer up. If the stages keep their caches of the known tokens, it returns those as a prefix.
	close(known []int32) (query.Done, *prefix)
}

// A singleRoute drives a session.Session. It takes each step on the caller's goroutine.
type singleRoute struct {
	session  *session.Session
	request  session.Request
	opener   *opener
	failover *failover
	meter    *meter
	// cache names the answer's cache on every route, and keepers are the peers that may have one.
	cache   links.Session
	keepers []peer.ID

	pipeline  *pipeline // nil unless a route is open
	rotations int       // on pipelines that have closed
}

func (r *singleRoute) open(ctx context.Context) error {
	_, err := r.run(ctx, false)
	return err
}

func (r *singleRoute) put(tokens ...int32) { r.session.Put(tokens...) }

func (r *singleRoute) send(ctx context.Context, f tree.Frame) error {
	r.session.Order(f)
	_, err := r.run(ctx, false)
	return err
}

func (r *singleRoute) receive(ctx context.Context) (states []float32, restart bool, err error) {
	states, err = r.run(ctx, true)
	return states, r.session.Restarted(), err
}

// run takes the session's steps until states come back or, unless they are wanted, until nothing is left but to receive.
func (r *singleRoute) run(ctx context.Context, wantStates bool) (states []float32, err error) {
	for len(states) == 0 {
		var changed <-chan struct{}
		if r.pipeline == nil { // It is taken before the session looks at the ring, so that no change is missed.
			changed = r.opener.holders.next()
		}
		switch step := r.session.Next(); step.Action {
		case session.Stop:
			return nil, r.failover.refusal(r.request.Need, step.Err)
		case session.Close:
			r.closePipeline(false)
		case session.Wait:
			err = sleep(ctx, step.Duration, changed)
		case session.Pause:
			err = sleep(ctx, step.Duration, nil)
		case session.Open:
			err = r.openPipeline(ctx, step)
		case session.Send, session.Receive:
			if step.Action == session.Receive && !wantStates {
				return nil, nil
			}
			states, err = r.pipeline.do(step, r.session)
		}
		if err == nil {
			continue
		}
		if ctx.Err() != nil { // The route is sound, and what it has computed can be kept.
			return nil, err
		}
		r.closePipeline(true)
		r.session.Failed(err)
	}
	return states, nil
}

// sleep returns the cause of ctx's end, if it has ended.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	backoff.Sleep(ctx, d, wake)
	return context.Cause(ctx)
}

func (r *singleRoute) openPipeline(ctx context.Context, step session.Step) (err error) {
	for _, hop := range step.Route {
		if !slices.Contains(r.keepers, hop.Peer) {
			r.keepers = append(r.keepers, hop.Peer)
		}
	}
	r.pipeline, err = r.opener.openPipeline(ctx, step.Route, pipelineTerms{
		version: r.request.Need.Version, prompt: step.Prompt, tokens: r.request.Capacity, cache: r.cache, resume: step.Resume, shouldMove: r.session.ShouldMove,
	})
	if err == nil {
		r.pipeline.starts = r.session.Opened(r.pipeline.holdings, r.pipeline.pace)
	}
	return err
}

func (r *singleRoute) closePipeline(keep bool) {
	if r.pipeline != nil {
		r.rotations += r.pipeline.rotations
		r.pipeline.close(keep)
		r.meter.cover(r.pipeline.work())
		r.pipeline = nil
	}
}

func (r *singleRoute) isDue() bool {
	return r.pipeline.passage.Waiting() > 0 || r.pipeline.ctx.Err() != nil
}

func (r *singleRoute) route() speculate.Route {
	return speculate.Route{Costs: r.pipeline.costs, Branches: r.pipeline.branches, Full: r.session.IsFull(), Limit: r.session.Limit()}
}

func (r *singleRoute) close(known []int32) (done query.Done, kept *prefix) {
	summary := r.session.Summary()
	if r.pipeline != nil {
		done.Route = peersOf(summary.Route)
		if n := min(summary.Computed, len(known)); n >= minPrefix {
			kept = &prefix{cache: r.cache, route: done.Route, tokens: slices.Clone(known[:n])}
		}
	}
	r.closePipeline(kept != nil)
	r.opener.forgetCache(r.cache, slices.DeleteFunc(r.keepers, func(id peer.ID) bool { return slices.Contains(done.Route, id) }))
	done.Rotations, done.Failovers, done.Cached = r.rotations, summary.Failovers, summary.Cached
	return done, kept
}

// peersOf lists a route's peers, the entry first.
func peersOf(route routing.Route) []peer.ID {
	return append([]peer.ID{route[0].Peer}, route.Holders()...)
}
