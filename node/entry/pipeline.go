package entry

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"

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

// pipelineTerms describe a pipeline's session.
type pipelineTerms struct {
	version cid.Cid
	// tokens includes the prompt.
	prompt, tokens int
	// Each stage may begin with as many tokens as resume gives it, from what it has kept under the name cache.
	cache  links.Session
	resume []int
	// shouldMove, unless nil, is asked when a holder falls quiet or is heard again.
	shouldMove func() bool
}

// openPipeline reserves room on every stage of the route. If it fails, they keep what they had.
func (o *opener) openPipeline(ctx context.Context, route routing.Route, terms pipelineTerms) (_ *pipeline, err error) {
	adapter, err := o.adapters.Adapter(terms.version)
	if err != nil {
		return nil, err
	}
	p := &pipeline{reservation: o.newReservation(ctx, route), cacheKey: terms.cache.CacheKey(o.self)}
	p.cache, p.shouldMove, p.resumed = terms.cache, terms.shouldMove, slices.Max(terms.resume) > 0
	defer func() {
		if err != nil {
			p.close(true)
		}
	}()
	if o.borrows {
		p.slot, err = o.stage.Borrow(terms.tokens, p.cacheKey, func() { p.cancel(errWanted) })
	} else {
		p.slot, err = o.stage.Reserve(terms.tokens, p.cacheKey, adapter)
	}
	if err != nil {
		return nil, control.ReserveRefusal(err)
	}
	p.slot.Limit(terms.resume[0])
	p.slot.Expect(terms.prompt)
	p.holdings[0], p.branches = holding(p.slot.Len(), p.slot.CanReplay(), p.slot.Gaps()), p.slot.Branch()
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
		open.Version, open.Prompt, open.Tokens, open.Key, open.Convoy = terms.version, terms.prompt, terms.tokens, []byte(rand.Text()), convoy()
		open.Resume, open.Borrows = terms.resume[h.Stage], o.borrows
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
	switch {
	case p.slot == nil:
	case keep:
		p.slot.Keep(p.cacheKey)
	default:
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
	x, err := p.ownOutputs(step)
	if err != nil {
		return err
	}
	frame := links.Frame{Run: links.Run{Position: uint32(f.Position), Tokens: uint32(f.Tokens), Keep: uint32(f.Keep), Growth: step.Growth}, Seals: p.seals[:0]}
	for i := range p.sealers {
		p.sealers[i].Seal(&frame, p.task(i+1, f.Position))
	}
	p.seals = frame.Seals
	tracker.Sent(f)
	p.countSent(f.Tokens)
	return p.passage.Send(frame, x)
}

// task is a stage's part in the frame at a position.
func (p *pipeline) task(stage, position int) (task links.Task) {
	if !p.starts.Computes(stage, position) {
		task |= links.Skip
	}
	if !p.starts.Sends(stage, position) {
		task |= links.Withhold
	}
	return task
}

// ownOutputs does the entry's part in a frame, and returns the states to send.
func (p *pipeline) ownOutputs(step session.Step) ([]float32, error) {
	f, task := step.Frame, p.task(0, step.Frame.Position)
	switch task {
	case links.Skip | links.Withhold:
		return nil, nil
	case links.Skip:
		return p.slot.Replay(f.Position, f.Tokens)
	}
	x, err := p.slot.Embed(step.Tokens)
	if err != nil {
		return nil, err
	}
	if err := p.slot.Plan(f.Position, f.Tokens, step.Growth); err != nil {
		return nil, err
	}
	if err := p.slot.Run(x); err != nil || task == links.Withhold {
		return nil, err
	}
	return x, nil
}

func (p *pipeline) receive(timeout time.Duration, tracker frameTracker) ([]float32, error) {
	p.silence.Reset(timeout)
	frame, states, err := p.passage.Receive(p.news)
	for errors.Is(err, errAlert) {
		if err = p.heed(); err == nil {
			frame, states, err = p.passage.Receive(p.news)
		}
	}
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
