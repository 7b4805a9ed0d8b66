package entry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/control"
	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/internal/stage"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

const (
	// A prompt goes round in chunks, several at once, so that the stages work on it together.
	chunkTokens = 128

	openTimeout = 5 * time.Second
	// A holder that answers pings but returns nothing is given up after minStall plus a generous guess at the work.
	minStall = 30 * time.Second
	maxStall = control.SessionIdle
	// Well within the time for which a holder works unpaid.
	payAfter   = 10 * time.Second
	maxDawdles = 4
)

// A flight is a frame on its way round. It is paid for when it returns, or sooner if it is slow, since the first holders
// have then been waiting for their receipts.
type flight struct {
	links.Run
	sent    time.Time
	pay     func()
	payLate *time.Timer
}

// A hopError is the failure of a route, which another route may not have.
type hopError struct {
	stage    int
	suspects []peer.ID
	cause    error
}

func (h *hopError) Error() string { return fmt.Sprintf("at stage %d: %v", h.stage, h.cause) }
func (h *hopError) Unwrap() error { return h.cause }

// A lap is one attempt at a session, on one route. One goroutine uses it.
type lap struct {
	entry   *Entry
	session links.Session
	route   routing.Route
	holders []*holder
	ctx     context.Context
	cancel  context.CancelCauseFunc
	// unopened is the holders yet to answer Open, and opened closes when none is left. holders.mu guards both.
	unopened []*holder
	opened   chan struct{}
	cleanup  []func()

	slot    *stage.Slot
	passage *links.Passage
	sealers []links.Sealer
	stall   time.Duration
	// pace is what the holders' reports promise for a token, and dawdles counts the tokens in a row that took far longer.
	pace    time.Duration
	dawdles int

	position  int
	inFlight  []flight
	rotations int
}

// openLap reserves room for so many tokens on every stage of the route.
func (e *Entry) openLap(ctx context.Context, route routing.Route, tokens int) (_ *lap, err error) {
	l := &lap{entry: e, route: route, opened: make(chan struct{}), stall: minStall}
	_, _ = rand.Read(l.session[:]) // It never fails.
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if l.slot, err = e.Stage.Reserve(tokens); err != nil {
		return nil, err
	}
	l.cleanup = append(l.cleanup, l.slot.Release)
	if l.passage, err = e.Links.Open(l.session, route[len(route)-1].Link, route[0].Link); err != nil {
		return nil, &hopError{cause: err}
	}
	l.cleanup = append(l.cleanup, l.passage.Close)
	if err := l.enrol(tokens); err != nil {
		return nil, err
	}
	select {
	case <-l.opened:
		return l, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	case <-time.After(openTimeout):
		e.holders.mu.Lock()
		defer e.holders.mu.Unlock()
		return nil, blame(l.unopened, errors.New("the holder did not open the session"))
	}
}

func blame(holders []*holder, cause error) *hopError {
	err := &hopError{cause: cause}
	for _, h := range slices.Backward(holders) {
		err.stage, err.suspects = h.Stage, append(err.suspects, h.ID)
	}
	return err
}

// enrol asks each holder of the route to open the session.
func (l *lap) enrol(tokens int) error {
	t := l.entry.holders
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, hop := range l.route[1:] {
		h := t.byID[hop.Peer]
		if h == nil {
			return &hopError{stage: i + 1, cause: wire.ErrClosed}
		}
		h.sessions++
		l.holders, l.unopened = append(l.holders, h), append(l.unopened, h)
		l.cleanup = append(l.cleanup, h.channel.Watch())
		// At its decoding speed, which is far below that of a prefill, and behind every other session.
		work := float64(chunkTokens*(h.sessions+min(max(h.report.Others, 0), stage.MaxSessions))) / max(h.report.Speed, 0.01)
		l.stall = min(l.stall+time.Duration(work*float64(time.Second)), maxStall)
		l.pace += time.Duration(work / chunkTokens * float64(time.Second))
		key := []byte(rand.Text())
		l.sealers = append(l.sealers, links.Sealer{Key: key})
		h.channel.Send(control.KindOpen, control.Open{Session: l.session, In: l.route[i].Link, Out: hop.Link, Tokens: tokens, Key: key})
	}
	t.laps[l.session] = l
	return nil
}

// hear runs under holders.mu.
func (l *lap) hear(h *holder, outcome control.Outcome, lost bool) {
	if lost || outcome.Refusal != nil {
		err := blame([]*holder{h}, errors.New("the holder dropped the session"))
		if outcome.Refusal != nil {
			err.cause = outcome.Refusal
		}
		if outcome.NotFinite {
			err.cause = links.ErrNotFinite
		}
		if slices.ContainsFunc(l.holders, func(other *holder) bool { return other.ID == outcome.Neighbour }) {
			err.suspects = append(err.suspects, outcome.Neighbour)
		}
		l.cancel(err)
	} else if at := slices.Index(l.unopened, h); at >= 0 {
		if l.unopened = slices.Delete(l.unopened, at, at+1); len(l.unopened) == 0 {
			close(l.opened)
		}
	}
}

// feed sends tokens round the ring, and returns the state that follows the last, in the entry's basis.
func (l *lap) feed(tokens []int32) (state []float32, err error) {
	window := min(len(l.route)+1, links.MaxInFlight)
	for len(tokens) > 0 || len(l.inFlight) > 0 {
		if l.ctx.Err() != nil {
			return nil, context.Cause(l.ctx)
		}
		if len(tokens) > 0 && len(l.inFlight) < window {
			n := min(len(tokens), chunkTokens)
			err, tokens = l.send(tokens[:n], n == len(tokens)), tokens[n:]
		} else {
			state, err = l.receive()
		}
		if broken, ok := errors.AsType[*links.Break](err); ok {
			at := slices.IndexFunc(l.holders, func(h *holder) bool { return h.ID == broken.Neighbour })
			return nil, blame(l.holders[at:at+1], err)
		} else if err != nil {
			return nil, err
		}
	}
	return state, nil
}

func (l *lap) send(tokens []int32, last bool) error {
	x, err := l.entry.Stage.Embed(tokens)
	if err != nil {
		return err
	}
	if err := l.slot.Forward(l.position, x); err != nil {
		return err
	}
	frame := links.Frame{Run: links.Run{Position: uint32(l.position), Tokens: uint32(len(tokens))}}
	if last {
		frame.Keep = 1
	}
	for i := range l.sealers {
		l.sealers[i].Seal(&frame)
	}
	pay := sync.OnceFunc(func() {
		for _, h := range l.holders {
			l.entry.Ledger.Owe(h.ID, len(tokens), l.layers(h.Stage))
		}
	})
	l.position += len(tokens)
	l.inFlight = append(l.inFlight, flight{frame.Run, time.Now(), pay, time.AfterFunc(payAfter, pay)})
	l.entry.Ledger.OwnWork(len(tokens), l.layers(0))
	return l.passage.Send(frame, x)
}

func (l *lap) receive() ([]float32, error) {
	stalled := time.AfterFunc(l.stall, func() { l.cancel(blame(l.holders, fmt.Errorf("nothing came back for %s", l.stall.Round(time.Second)))) })
	defer stalled.Stop()
	frame, state, err := l.passage.Receive(l.ctx)
	if err != nil {
		return nil, err
	}
	landed := l.inFlight[0]
	if frame.Run != landed.Run || len(state) != int(frame.Keep)*l.entry.Self.Manifest.Config.Width {
		return nil, l.passage.Upstream(errors.New("a frame came back that was not sent"))
	}
	l.inFlight, l.rotations = l.inFlight[1:], int(min(frame.Rotations, 1<<24))
	landed.payLate.Stop()
	landed.pay()
	l.notePace(landed)
	return state, nil
}

// notePace sends later sessions elsewhere if this route is steadily far slower than its holders claim.
func (l *lap) notePace(landed flight) {
	if l.dawdles++; landed.Tokens > 1 || time.Since(landed.sent) < time.Second+10*l.pace {
		l.dawdles = 0
	}
	if l.dawdles == maxDawdles {
		l.entry.suspicion.strike(l.peers()[1:], time.Now())
	}
}

func (l *lap) layers(stage int) int { return l.entry.Self.Manifest.Stages[stage].Layers.Len() }

func (l *lap) peers() []peer.ID { return peersOf(l.route) }

func peersOf(route routing.Route) []peer.ID {
	ids := make([]peer.ID, len(route))
	for i, hop := range route {
		ids[i] = hop.Peer
	}
	return ids
}

// close frees the session on every stage. Call it once.
func (l *lap) close() {
	l.cancel(nil)
	t := l.entry.holders
	t.mu.Lock()
	delete(t.laps, l.session)
	for _, h := range l.holders {
		h.sessions--
		h.channel.Send(control.KindClose, control.Outcome{Session: l.session})
	}
	t.mu.Unlock()
	for _, frame := range l.inFlight {
		if !frame.payLate.Stop() {
			continue
		}
		for _, h := range l.holders {
			l.entry.Ledger.Doubt(h.ID, int(frame.Tokens))
		}
	}
	for _, undo := range l.cleanup {
		undo()
	}
}
