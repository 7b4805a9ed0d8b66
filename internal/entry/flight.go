package entry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/internal/stage"
)

const (
	// A prompt goes round in chunks, several at once, so that the stages work on it together.
	chunkTokens = 128
	maxDawdles  = 4
)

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

func (l *lap) locate(err error) error {
	if broken, ok := errors.AsType[*links.Break](err); ok {
		at := slices.IndexFunc(l.holders, func(h *holder) bool { return h.ID == broken.Neighbour })
		return blame(l.holders[at:at+1], err)
	}
	return err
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
	l.entry.Ledger.OwnWork(len(tokens), l.layers(0))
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
	if frame.Run != landed.Run || len(states) != int(frame.Keep)*l.entry.Self.Manifest.Config.Width {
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
		l.entry.suspicion.strike(l.peers()[1:], time.Now())
	}
}
