package entry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

const (
	canaryTimeout = time.Minute
	// Every holder has room for this many tokens.
	maxProbeCapacity = 2048
)

// A prober opens the entry's own sessions, canaries and audits, which must look to holders like clients' sessions.
type prober struct {
	opener *opener
	router *session.Router
	stage  *stage.Stage
	canary manifest.Canary
	// capacity is the room that the latest client's session asked for. A probe asks for as much.
	capacity atomic.Int64
}

// A probe is a session on one given route, with no failover. One goroutine uses it.
type probe struct {
	*pipeline
	window *session.Window
}

func (p *prober) open(ctx context.Context, route routing.Route, version cid.Cid, prompt, tokens int) (*probe, error) {
	pipeline, err := p.opener.openPipeline(ctx, route, pipelineTerms{
		version: version, prompt: prompt, tokens: max(tokens, min(int(p.capacity.Load()), maxProbeCapacity)), cache: newName(), resume: make([]int, len(route)),
	})
	if err != nil {
		return nil, err
	}
	return &probe{pipeline, session.NewWindow(p.router, limits, route, nil, pipeline.pace)}, nil
}

// await sends what the route lacks of a text, and returns the state of its last token. That lasts until the probe's next call.
func (p *probe) await(text []int32) (state []float32, err error) {
	for len(state) == 0 && err == nil {
		state, err = p.do(p.window.Next(text, len(text)-1), p.window)
	}
	return state, p.window.Explain(err)
}

// step returns the states of a frame, which last as long.
func (p *probe) step(f tree.Frame) (states []float32, err error) {
	for ; len(states) == 0 && err == nil; f = (tree.Frame{}) {
		states, err = p.do(p.window.Step(f), p.window)
	}
	return states, p.window.Explain(err)
}

// runCanary reports whether a route gives the logits that the manifest records for its canary prompt.
func (p *prober) runCanary(ctx context.Context, route routing.Route) (passed bool, err error) {
	if len(p.canary.Prompt) == 0 { // With no weights, any link is as good as another.
		return true, nil
	}
	logits, err := p.logits(ctx, route, p.canary.Prompt)
	if errors.Is(err, links.ErrNotFinite) {
		return false, nil
	}
	return err == nil && p.canary.Matches(logits), err
}

// logits returns those that follow a prompt on a route.
func (p *prober) logits(ctx context.Context, route routing.Route, prompt []int32) ([]float32, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, canaryTimeout, &session.Fault{Suspects: route.Holders(), Cause: errors.New("nothing came back in time")})
	defer cancel()
	probe, err := p.open(ctx, route, cid.Undef, len(prompt), len(prompt))
	if err != nil {
		return nil, err
	}
	defer probe.close(false)
	state, err := probe.await(prompt)
	if err != nil {
		return nil, err
	}
	return p.stage.NewHead().Logits(state)
}
