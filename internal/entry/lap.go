package entry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/control"
	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/internal/speculate"
	"github.com/gimbal/gimbal/internal/stage"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

const (
	openTimeout = 5 * time.Second
	// A holder that answers pings but returns nothing is given up after minStall plus a generous guess at the work.
	minStall = 30 * time.Second
	maxStall = control.SessionIdle
	// A holder can claim any round trip and any speed.
	maxRTT        = 5 * time.Second
	maxConvoyWait = 500 * time.Millisecond
)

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
	seals   []byte
	tab     *tab
	stall   time.Duration
	stalled *time.Timer
	// costs leaves out the entry's own stage and sessions.
	costs speculate.Costs
	// pace is what the holders' reports promise for a token, and dawdles counts the tokens in a row that took far longer.
	pace    time.Duration
	dawdles int

	// Every stage began with the first cached tokens and has computed some more. Those before position have been sent.
	cached, computed, position int

	inFlight  []flight
	rotations int
}

// openLap reserves room for so many tokens on every stage of the route. It resumes earlier, which may be nil, as far as every stage can.
func (e *Entry) openLap(ctx context.Context, route routing.Route, tokens int, earlier *prefix) (_ *lap, err error) {
	l := &lap{entry: e, route: route, opened: make(chan struct{}), stall: minStall}
	l.tab = newTab(func(tokens int) {
		for _, h := range l.holders {
			e.Ledger.Owe(h.ID, tokens, l.layers(h.Stage))
		}
	})
	if earlier == nil {
		earlier = &prefix{}
	}
	_, _ = rand.Read(l.session[:]) // It never fails.
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			l.close(false)
		}
	}()
	if l.slot, err = e.Stage.Reserve(tokens, earlier.session.CacheKey(e.Self.ID)); err != nil {
		return nil, err
	}
	l.cached = min(len(earlier.tokens), l.slot.Len())
	if l.passage, err = e.Links.Open(l.session, route[len(route)-1].Link, route[0].Link); err != nil {
		return nil, &hopError{cause: err}
	}
	l.cleanup = append(l.cleanup, l.passage.Close)
	if err := l.enrol(tokens, earlier); err != nil {
		return nil, err
	}
	select {
	case <-l.opened:
		l.computed, l.position = l.cached, l.cached
		l.stalled = time.AfterFunc(l.stall, func() { l.cancel(blame(l.holders, fmt.Errorf("nothing came back for %s", l.stall.Round(time.Second)))) })
		l.stalled.Stop()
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
func (l *lap) enrol(tokens int, earlier *prefix) error {
	l.costs.Travel = oneWay(l.entry.Links.Report(), l.route[0])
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
		turn := tokenTime(h.report.Speed) * time.Duration(h.sessions+min(max(h.report.Others, 0), stage.MaxSessions))
		l.stall, l.pace = min(l.stall+chunkTokens*turn, maxStall), l.pace+turn
		l.costs.Compute += tokenTime(h.report.Speed)
		l.costs.Travel += oneWay(h.report.Links, hop)
		l.costs.Sessions = max(l.costs.Sessions, min(h.report.Others, stage.MaxSessions))
	}
	convoy := l.costs.Travel < l.costs.Compute && !slices.ContainsFunc(l.holders, (*holder).isElsewhere)
	if convoy { // It outwaits the holders, so that a convoy which has split joins up here.
		l.slot.Convoy(min(6*l.costs.Compute, maxConvoyWait))
	}
	for i, h := range l.holders {
		open := control.Open{Session: l.session, In: l.route[i].Link, Out: l.route[i+1].Link, Tokens: tokens, Key: []byte(rand.Text()), Convoy: convoy}
		if slices.Contains(earlier.route, h.ID) {
			open.Resume = earlier.session
		}
		l.sealers = append(l.sealers, links.Sealer{Key: open.Key})
		h.channel.Send(control.KindOpen, open)
	}
	t.laps[l.session] = l
	return nil
}

// tokenTime turns a holder's claimed speed into the time for one token.
func tokenTime(speed float64) time.Duration {
	return time.Duration(float64(time.Second) / max(speed, 0.01))
}

func oneWay(report []routing.Link, hop routing.Hop) time.Duration {
	for _, link := range report {
		if link.ID == hop.Link {
			return min(max(link.RTT, 0), maxRTT) / 2
		}
	}
	return 0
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
		l.cached = min(l.cached, max(outcome.Cached, 0))
		if l.unopened = slices.Delete(l.unopened, at, at+1); len(l.unopened) == 0 {
			close(l.opened)
		}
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

// close ends the session on every stage, and has them keep or free its cache. Call it once.
func (l *lap) close(keep bool) {
	l.cancel(nil)
	t := l.entry.holders
	t.mu.Lock()
	delete(t.laps, l.session)
	for _, h := range l.holders {
		h.sessions--
		h.channel.Send(control.KindClose, control.Close{Session: l.session, Keep: keep})
	}
	t.mu.Unlock()
	if unpaid := l.tab.close(); unpaid > 0 {
		for _, h := range l.holders {
			l.entry.Ledger.Doubt(h.ID, unpaid)
		}
	}
	if keep {
		l.slot.Keep(l.session.CacheKey(l.entry.Self.ID))
	} else if l.slot != nil {
		l.slot.Release()
	}
	for _, undo := range l.cleanup {
		undo()
	}
}
