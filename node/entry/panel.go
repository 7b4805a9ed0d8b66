package entry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/routing"
)

// A panel computes one answer on one, two or three routes that share no operator, and gives out only states that two agree on.
type panel struct {
	entry   *Entry
	courses []*course
	pairs   map[[2]*course]*audit.Comparison
	done    query.Done // of courses that have been dropped

	mu     sync.Mutex
	routes map[*course]routing.Route
}

func (e *Entry) newPanel(request query.Request, capacity int, earlier *prefix) *panel {
	p := &panel{entry: e, pairs: map[[2]*course]*audit.Comparison{}, routes: map[*course]routing.Route{}}
	for range request.Copies() {
		c := &course{
			search:   search{entry: e, need: need{version: request.Version}, noWait: request.NoWait},
			capacity: capacity, text: make([]int32, 0, capacity), earlier: earlier, failed: map[peer.ID]int{},
		}
		c.choose = func() (routing.Route, error) { return p.choose(c) }
		for _, other := range p.courses {
			p.pairs[[2]*course{other, c}] = &audit.Comparison{Tolerance: audit.ToleranceFor(e.self.Manifest.Quant)}
		}
		p.courses = append(p.courses, c)
	}
	return p
}

// choose finds a course a fast route that avoids the other courses' operators, and leaves room for those that have no route yet.
func (p *panel) choose(c *course) (routing.Route, error) {
	if len(p.courses) == 1 {
		return p.entry.ring(c.need, c.weigh).Fastest()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.routes, c)
	plan := plan{p.entry, c.need, c.weigh, p.entry.holders.operators()}
	route, err := plan.first(slices.Concat(slices.Collect(maps.Values(p.routes))...), len(p.courses)-len(p.routes))
	if gap, ok := errors.AsType[*routing.Gap](err); ok {
		if _, err := p.entry.ring(c.need, c.weigh).Fastest(); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("there are not %d routes that share no operator: stage %d has too few; ask for fewer --routes", len(p.courses), gap.Stage)
	}
	p.routes[c] = route
	return route, err
}

type plan struct {
	entry     *Entry
	need      need
	weigh     func(*routing.Holder) bool
	operators audit.Operators
}

// first returns the first of n routes that avoid each other and the taken hops. If the fastest would block the rest, it tries
// that route without each of its holders in turn.
func (p plan) first(taken routing.Route, n int) (routing.Route, error) {
	fastest := func(except peer.ID) (routing.Route, error) {
		return p.entry.ring(p.need, func(h *routing.Holder) bool {
			return h.ID != except && !slices.ContainsFunc(taken, func(hop routing.Hop) bool { return p.operators.Same(hop.Peer, h.ID) }) && p.weigh(h)
		}).Fastest()
	}
	best, err := fastest("")
	if err != nil || n == 1 {
		return best, err
	}
	for _, hop := range best { // The first is the entry, whose exception changes nothing.
		if route, none := fastest(hop.Peer); none == nil {
			if _, err = p.first(slices.Concat(taken, route), n-1); err == nil {
				return route, nil
			}
		}
	}
	return nil, cmp.Or[error](err, &routing.Gap{Stage: 1})
}

// open returns once every course has a route with room for it.
func (p *panel) open(ctx context.Context) error {
	for _, c := range p.courses {
		if err := c.persist(ctx, func() error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// send replaces the tokens from position on. On several routes they only leave in receive, so that one can fail there.
func (p *panel) send(ctx context.Context, position int, tokens []int32) error {
	for _, c := range p.courses {
		c.put(position, tokens)
	}
	if len(p.courses) > 1 {
		return nil
	}
	return p.courses[0].push(ctx)
}

// isDue reports whether to receive before sending more.
func (p *panel) isDue() bool {
	c := p.courses[0]
	return len(p.courses) > 1 || c.lap.position < len(c.text) || c.lap.isDue()
}

func (p *panel) costs() speculate.Costs {
	costs := p.courses[0].lap.costs
	own, _ := p.entry.stage.TokenTime()
	costs.Compute += own
	costs.Sessions += p.entry.gate.running()
	return costs
}

// receive returns the next states, which last until its next call.
func (p *panel) receive(ctx context.Context) ([]float32, error) {
	if len(p.courses) == 1 {
		return p.courses[0].receive(ctx)
	}
	states, failures := make([][]float32, len(p.courses)), make([]error, len(p.courses))
	var running sync.WaitGroup
	for i, c := range p.courses {
		running.Go(func() { states[i], failures[i] = c.receive(ctx) })
	}
	running.Wait()
	if failed := slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(p.courses)-len(failed) < 2 {
		return nil, failed[0]
	}
	return p.vote(states)
}

// vote returns a state of the closest pair that agrees, and drops any course that has failed or agrees with no other.
func (p *panel) vote(states [][]float32) (agreed []float32, err error) {
	backed, closest := map[*course]bool{}, math.Inf(1)
	for i, a := range p.courses {
		for j, b := range p.courses {
			if j <= i || states[i] == nil || states[j] == nil || !p.pairs[[2]*course{a, b}].Agree(states[i], states[j]) {
				continue
			}
			backed[a], backed[b] = true, true
			if distance := audit.Distance(states[i], states[j]); distance < closest {
				agreed, closest = states[i], distance
			}
		}
	}
	p.courses = slices.DeleteFunc(p.courses, func(c *course) bool {
		if backed[c] {
			return false
		}
		if c.lap != nil {
			p.entry.suspicion.strike(c.lap.route.Holders(), time.Now())
			p.done.Outvoted++
		}
		p.retire(c, false)
		return true
	})
	if len(backed) < len(slices.DeleteFunc(states, func(state []float32) bool { return state == nil })) {
		p.entry.audits.noteDisagreement()
	}
	if agreed == nil {
		remedy := "ask again with --routes 3 to outvote it"
		if len(p.pairs) > 1 {
			remedy = "ask again, and the entry will prefer other holders"
		}
		return nil, wire.Refuse(wire.Failed, "the routes disagree, so a holder is faulty or cheating, and the answer stops here; %s", remedy)
	}
	return agreed, nil
}

func (p *panel) retire(c *course, keep bool) {
	c.close(keep)
	delete(p.routes, c)
	p.done.Rotations += c.rotations
	p.done.Failovers += c.failovers
	p.done.Cached = c.cached
}

// close returns the summary of the answer. A single route keeps what it has computed of the known tokens; kept is nil if it does not.
func (p *panel) close(known []int32) (done query.Done, kept *prefix) {
	for i, c := range p.courses {
		if i == 0 && c.lap != nil {
			p.done.Route = append([]peer.ID{p.entry.self.ID}, c.lap.route.Holders()...)
			if n := min(c.lap.computed, len(known)); len(p.courses) == 1 && n >= minPrefix {
				kept = &prefix{session: c.lap.session, route: p.done.Route, tokens: slices.Clone(known[:n])}
			}
		}
		p.retire(c, kept != nil)
	}
	p.courses = nil
	return p.done, kept
}
