package entry

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

const maxConvoyWait = 500 * time.Millisecond

// A pipeline carries one session's frames round one route. One goroutine uses it.
type pipeline struct {
	*reservation
	cacheKey  string
	slot      *stage.Slot
	passage   passage
	sealers   []links.Sealer
	seals     []byte
	silence   *time.Timer
	rotations int
}

// openPipeline reserves room for so many tokens, the prompt included, on every stage of the route. It resumes earlier, which may be nil, as far as every stage can.
func (o *opener) openPipeline(ctx context.Context, route routing.Route, version cid.Cid, prompt, tokens int, earlier *prefix) (_ *pipeline, err error) {
	adapter, err := o.adapters.Adapter(version)
	if err != nil {
		return nil, err
	}
	if earlier == nil {
		earlier = &prefix{}
	}
	p := &pipeline{reservation: o.newReservation(ctx, route)}
	defer func() {
		if err != nil {
			p.close(false)
		}
	}()
	if o.borrows {
		p.slot, err = o.stage.Borrow(tokens, earlier.session.CacheKey(o.self), func() { p.cancel(errWanted) })
	} else {
		p.slot, err = o.stage.Reserve(tokens, earlier.session.CacheKey(o.self), adapter)
	}
	if err != nil {
		return nil, control.ReserveRefusal(err)
	}
	p.slot.Expect(prompt)
	p.cacheKey, p.gaps, p.branches = p.id.CacheKey(o.self), p.slot.Gaps(), p.slot.Branch()
	p.cached = engine.Resumable(min(len(earlier.tokens), p.slot.Len()), p.gaps)
	if in, out := p.ends(); len(route) == 1 {
		p.passage = &loop{width: o.manifest.Config.Width}
	} else if p.passage, err = o.links.Open(p.id, in, out, p.slot); err != nil {
		return nil, &session.Fault{Cause: err}
	}
	p.cleanup = append(p.cleanup, p.passage.Close)
	convoy := sync.OnceValue(func() bool {
		return p.costs.Travel < p.costs.Compute && !slices.ContainsFunc(p.holders, (*holder).isElsewhere)
	})
	err = p.open(func(h *holder, open *control.Open) {
		open.Version, open.Prompt, open.Tokens, open.Key, open.Convoy = version, prompt, tokens, []byte(rand.Text()), convoy()
		if open.Borrows = o.borrows; slices.Contains(earlier.route, h.ID) {
			open.Resume = earlier.session
		}
		p.sealers = append(p.sealers, links.Sealer{Key: open.Key})
	})
	if err != nil {
		return nil, err
	}
	if own, _ := o.stage.TokenTime(); len(route) == 1 { // There is no other stage to keep busy.
		p.slot.Convoy(min(own/2, maxConvoyWait))
	} else if convoy() { // The entry waits longer than the holders, so that sessions which have drifted apart are batched again here.
		p.slot.Convoy(min(6*p.costs.Compute, maxConvoyWait))
	}
	p.silence = p.newTimer(session.ErrSilent)
	return p, nil
}

// close ends the session on every stage, and has them keep or free its cache. Call it once.
func (p *pipeline) close(keep bool) {
	p.end(keep)
	if keep {
		p.slot.Keep(p.cacheKey)
	} else if p.slot != nil {
		p.slot.Release()
	}
}

// A frameTracker is a session.Session or a session.Window.
type frameTracker interface {
	Sent(session.Frame)
	Received(session.Frame) (use bool, err error)
}

// do takes a Send or Receive step, and reports it to the tracker. Any states are in the entry's basis, and last until the next call.
func (p *pipeline) do(step session.Step, tracker frameTracker) (states []float32, err error) {
	if step.Action == session.Send {
		err = p.send(step, tracker)
	} else {
		states, err = p.receive(step.Duration, tracker)
	}
	return states, p.locate(err)
}

func (p *pipeline) send(step session.Step, tracker frameTracker) error {
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	f := step.Frame
	x, err := p.slot.Embed(step.Tokens)
	if err != nil {
		return err
	}
	if err := p.slot.Plan(f.Position, f.Tokens, step.Growth); err != nil {
		return err
	}
	if err := p.slot.Run(x); err != nil {
		return err
	}
	frame := links.Frame{Run: links.Run{Position: uint32(f.Position), Tokens: uint32(f.Tokens), Keep: uint32(f.Keep), Growth: step.Growth}, Seals: p.seals[:0]}
	for i := range p.sealers {
		p.sealers[i].Seal(&frame)
	}
	p.seals = frame.Seals
	tracker.Sent(f)
	p.countSent(f.Tokens)
	return p.passage.Send(frame, x)
}

func (p *pipeline) receive(timeout time.Duration, tracker frameTracker) ([]float32, error) {
	p.silence.Reset(timeout)
	frame, states, err := p.passage.Receive(p.ctx)
	p.silence.Stop()
	if err != nil {
		return nil, err
	}
	f := session.Frame{Position: int(frame.Position), Tokens: int(frame.Tokens), Keep: int(frame.Keep), Guesses: len(frame.Growth.Slots)}
	if len(states) != f.Keep*p.manifest.Config.Width {
		return nil, p.passage.Upstream(errors.New("a frame came back with the wrong number of states"))
	}
	use, err := tracker.Received(f)
	if err != nil {
		return nil, err
	}
	p.rotations = int(min(frame.Rotations, 1<<24))
	p.payments.returned(f.Tokens)
	if !use {
		return nil, nil
	}
	return states, nil
}
