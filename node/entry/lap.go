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
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

const (
	// A prompt goes round in chunks, several at once, so that the stages work on it together.
	chunkTokens   = 128
	maxDawdles    = 4
	maxConvoyWait = 500 * time.Millisecond
)

// A lap is one attempt at an answer, on one route. One goroutine uses it.
type lap struct {
	*booking
	slot    *stage.Slot
	passage *links.Passage
	sealers []links.Sealer
	seals   []byte
	stall   time.Duration
	stalled *time.Timer
	// dawdles counts the tokens in a row that took far longer than the pace.
	dawdles int

	// Every stage has computed so many tokens, and those before position have been sent.
	computed, position int

	inFlight  []flight
	rotations int
}

// openLap reserves room for so many tokens on every stage of the route. It resumes earlier, which may be nil, as far as every stage can.
func (e *Entry) openLap(ctx context.Context, route routing.Route, version cid.Cid, tokens int, earlier *prefix) (_ *lap, err error) {
	adapter, err := e.adapters.Adapter(version)
	if err != nil {
		return nil, err
	}
	if earlier == nil {
		earlier = &prefix{}
	}
	l := &lap{booking: e.newBooking(ctx, route)}
	defer func() {
		if err != nil {
			l.close(false)
		}
	}()
	if l.slot, err = e.stage.Reserve(tokens, earlier.session.CacheKey(e.self.ID), adapter); err != nil {
		return nil, control.ReserveRefusal(err)
	}
	l.cached = min(len(earlier.tokens), l.slot.Len())
	in, out := l.ends()
	if l.passage, err = e.links.Open(l.session, in, out); err != nil {
		return nil, &hopError{cause: err}
	}
	l.cleanup = append(l.cleanup, l.passage.Close)
	convoy := sync.OnceValue(func() bool {
		return l.costs.Travel < l.costs.Compute && !slices.ContainsFunc(l.holders, (*holder).isElsewhere)
	})
	err = l.open(func(h *holder, open *control.Open) {
		open.Version, open.Tokens, open.Key, open.Convoy = version, tokens, []byte(rand.Text()), convoy()
		if slices.Contains(earlier.route, h.ID) {
			open.Resume = earlier.session
		}
		l.sealers = append(l.sealers, links.Sealer{Key: open.Key})
	})
	if err != nil {
		return nil, err
	}
	if convoy() { // It outwaits the holders, so that a convoy which has split joins up here.
		l.slot.Convoy(min(6*l.costs.Compute, maxConvoyWait))
	}
	l.computed, l.position = l.cached, l.cached
	l.stalled, l.stall = l.newStall(chunkTokens)
	return l, nil
}

// close ends the session on every stage, and has them keep or free its cache. Call it once.
func (l *lap) close(keep bool) {
	l.end(keep)
	if keep {
		l.slot.Keep(l.session.CacheKey(l.entry.self.ID))
	} else if l.slot != nil {
		l.slot.Release()
	}
}

// A flight is a frame on its way round.
type flight struct {
	links.Run
	sent time.Time
	// void says that it follows a wrong guess.
	void bool
}

// push sends the text's tokens that this lap has not, as far as its window allows. States come back from position wanted on.
func (l *lap) push(text []int32, wanted int) error {
	for l.position < len(text) {
		if l.ctx.Err() != nil {
			return context.Cause(l.ctx)
		}
		n, window := min(len(text)-l.position, chunkTokens), links.MaxInFlight
		if n > stage.DecodeTokens {
			window = min(len(l.route)+1, window)
		}
		if len(l.inFlight) >= window {
			break
		}
		if err := l.send(text[l.position:][:n], min(max(l.position+n-wanted, 0), n)); err != nil {
			return l.locate(err)
		}
	}
	return nil
}

// await returns the states of the text from position wanted on, or as many as come back in one frame. They are in the
// entry's basis, and last until the next call.
func (l *lap) await(text []int32, wanted int) ([]float32, error) {
	for {
		if err := l.push(text, wanted); err != nil {
			return nil, err
		}
		if states, err := l.receive(); err != nil || len(states) > 0 {
			return states, l.locate(err)
		}
	}
}

// rewind has the lap go on from an earlier position. Frames in flight must all be from there on.
func (l *lap) rewind(position int) {
	if position < l.position {
		l.position, l.computed = position, min(l.computed, position)
		for i := range l.inFlight {
			l.inFlight[i].void = true
		}
	}
}

// isDue reports whether the next thing to do is to await, since a frame is back or there is no room for another.
func (l *lap) isDue() bool {
	for _, f := range l.inFlight[:min(l.passage.Waiting(), len(l.inFlight))] {
		if !f.void {
			return true
		}
	}
	return len(l.inFlight) >= links.MaxInFlight || l.ctx.Err() != nil
}

func (l *lap) send(tokens []int32, keep int) error {
	x, err := l.slot.Embed(tokens)
	if err != nil {
		return err
	}
	if err := l.slot.Forward(l.position, x); err != nil {
		return err
	}
	frame := links.Frame{Run: links.Run{Position: uint32(l.position), Tokens: uint32(len(tokens)), Keep: uint32(keep)}, Seals: l.seals[:0]}
	for i := range l.sealers {
		l.sealers[i].Seal(&frame)
	}
	l.position, l.seals = l.position+len(tokens), frame.Seals
	l.inFlight = append(l.inFlight, flight{Run: frame.Run, sent: time.Now()})
	l.tab.send(len(tokens))
	l.entry.ledger.OwnWork(len(tokens), l.layers(0))
	return l.passage.Send(frame, x)
}

func (l *lap) receive() ([]float32, error) {
	l.stalled.Reset(l.stall)
	frame, states, err := l.passage.Receive(l.ctx)
	l.stalled.Stop()
	if err != nil {
		return nil, err
	}
	landed := l.inFlight[0]
	if frame.Run != landed.Run || len(states) != int(frame.Keep)*l.entry.self.Manifest.Config.Width {
		return nil, l.passage.Upstream(errors.New("a frame came back that was not sent"))
	}
	l.inFlight, l.rotations = slices.Delete(l.inFlight, 0, 1), int(min(frame.Rotations, 1<<24))
	l.tab.land(int(frame.Tokens))
	l.notePace(landed)
	if landed.void {
		return nil, nil
	}
	l.computed = int(frame.Position + frame.Tokens)
	return states, nil
}

// notePace sends later sessions elsewhere if this route is steadily far slower than its holders claim.
func (l *lap) notePace(landed flight) {
	if l.dawdles++; landed.Tokens > stage.DecodeTokens || time.Since(landed.sent) < time.Second+10*l.pace {
		l.dawdles = 0
	}
	if l.dawdles == maxDawdles {
		l.entry.suspicion.strike(l.route.Holders(), time.Now())
	}
}
