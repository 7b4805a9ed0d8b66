package entry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/audit"
	"github.com/gimbal/gimbal/internal/query"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

// A panel computes one answer on one, two or three routes that share no holder, and gives out only states that two agree on.
type panel struct {
	entry   *Entry
	courses []*course
	pairs   map[[2]*course]*audit.Comparison
	done    query.Done // of courses that have been outvoted

	mu     sync.Mutex
	routes map[*course]routing.Route
}

func (e *Entry) newPanel(routes, capacity int) *panel {
	p := &panel{entry: e, pairs: map[[2]*course]*audit.Comparison{}, routes: map[*course]routing.Route{}}
	for range routes {
		c := &course{entry: e, capacity: capacity, refusals: map[peer.ID]error{}}
		c.choose = func() (routing.Route, error) { return p.choose(c) }
		for _, other := range p.courses {
			p.pairs[[2]*course{other, c}] = &audit.Comparison{Tolerance: audit.ToleranceFor(e.Self.Manifest.Quant)}
		}
		p.courses = append(p.courses, c)
	}
	return p
}

// choose finds a course the fastest route that avoids the other courses' holders.
func (p *panel) choose(c *course) (routing.Route, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.routes, c)
	taken := map[peer.ID]bool{}
	for _, route := range p.routes {
		for _, hop := range route {
			taken[hop.Peer] = true
		}
	}
	route, err := p.entry.ring(func(id peer.ID) bool { return taken[id] || c.refusals[id] != nil }).Fastest()
	if gap, ok := errors.AsType[*routing.Gap](err); ok && len(taken) > 0 {
		return nil, fmt.Errorf("there are not %d routes that share no holder: stage %d has too few; ask for fewer --routes", len(p.routes)+1, gap.Stage)
	}
	if err == nil {
		p.routes[c] = route
	}
	return route, err
}

// open fails if there are too few routes. Any other failure here is one that extend will get round.
func (p *panel) open(ctx context.Context) error {
	for _, c := range p.courses {
		if err := c.open(ctx); err != nil && !errors.As(err, new(*hopError)) {
			return err
		}
	}
	return nil
}

func (p *panel) extend(ctx context.Context, tokens []int32) ([]float32, error) {
	if len(p.courses) == 1 {
		return p.courses[0].extend(ctx, tokens)
	}
	states := make([][]float32, len(p.courses))
	var group errgroup.Group
	for i, c := range p.courses {
		group.Go(func() (err error) {
			states[i], err = c.extend(ctx, tokens)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return p.vote(states)
}

// vote drops a course that agrees with no other.
func (p *panel) vote(states [][]float32) (agreed []float32, err error) {
	backed := map[*course]bool{}
	for i, a := range p.courses {
		for j, b := range p.courses[i+1:] {
			if p.pairs[[2]*course{a, b}].Agree(states[i], states[i+1+j]) {
				agreed, backed[a], backed[b] = states[i], true, true
			}
		}
	}
	if agreed == nil {
		p.entry.audits.disagreements.Add(1)
		return nil, wire.Refuse(wire.Failed, "the routes disagree, so a holder is faulty or cheating, and the answer stops here; ask again with --routes 3 to outvote it")
	}
	p.courses = slices.DeleteFunc(p.courses, func(c *course) bool {
		if !backed[c] {
			p.entry.audits.disagreements.Add(1)
			p.entry.holders.suspect(c.lap.peers())
			p.retire(c)
			p.done.Outvoted++
		}
		return !backed[c]
	})
	return agreed, nil
}

func (p *panel) retire(c *course) {
	c.close()
	p.done.Rotations += c.rotations
	p.done.Failovers += c.failovers
}

// close returns the summary of the answer.
func (p *panel) close() query.Done {
	for i, c := range p.courses {
		if i == 0 && c.lap != nil {
			p.done.Route = c.lap.peers()
		}
		p.retire(c)
	}
	p.courses = nil
	return p.done
}
