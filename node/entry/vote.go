package entry

import (
	"context"
	"errors"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/entry/session"
)

// A vote drives a session.Vote: it runs a singleRoute for each session, side by side, and has their states counted.
type vote struct {
	rules  *session.Vote
	routes []*singleRoute
	// disagreed is called for each round in which a state agrees with no other.
	disagreed func()
	outvoted  int
}

// voting yields the routes that have not been dropped.
func (v *vote) voting(yield func(int, *singleRoute) bool) {
	for i, r := range v.routes {
		if v.rules.Session(i) != nil && !yield(i, r) {
			return
		}
	}
}

func (v *vote) open(ctx context.Context) error {
	for _, r := range v.voting {
		if err := r.open(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (v *vote) put(tokens ...int32) {
	for _, r := range v.voting {
		r.put(tokens...)
	}
}

// send leaves the sending to receive, where one route can fail without ending the answer.
func (v *vote) send(_ context.Context, f tree.Frame) error {
	for _, r := range v.voting {
		r.session.Order(f)
	}
	return nil
}

// A vote is on one token at a time, so nothing is guessed and there are no costs to weigh.
func (*vote) isDue() bool            { return true }
func (*vote) route() speculate.Route { return speculate.Route{} }

// receive always restarts, since the one state that it waits for is the last known token's.
func (v *vote) receive(ctx context.Context) (states []float32, restart bool, err error) {
	ballots := make([]session.Ballot, len(v.routes))
	var running sync.WaitGroup
	for i, r := range v.voting {
		running.Go(func() { ballots[i].State, ballots[i].Err = r.run(ctx, true) })
	}
	running.Wait()
	tally := v.rules.Count(ballots)
	for i, r := range v.routes {
		if v.rules.Session(i) == nil {
			r.closePipeline(false)
		}
	}
	if v.outvoted += tally.Outvoted; tally.Outvoted > 0 {
		v.disagreed()
	}
	if disagreement, ok := errors.AsType[*session.Disagreement](tally.Err); ok {
		remedy := "ask again with --routes 3 to outvote it"
		if disagreement.Routes > 2 {
			remedy = "ask again, and the entry will prefer other holders"
		}
		return nil, false, wire.Refuse(wire.Failed, "%v; %s", disagreement, remedy)
	}
	return tally.State, true, tally.Err
}

// close keeps no prefix, and names the first route that is still open.
func (v *vote) close([]int32) (query.Done, *prefix) {
	total := query.Done{Outvoted: v.outvoted}
	for _, r := range v.routes {
		done, _ := r.close(nil)
		if total.Route == nil {
			total.Route = done.Route
		}
		total.Rotations += done.Rotations
		total.Failovers += done.Failovers
	}
	return total, nil
}
