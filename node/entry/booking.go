package entry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

const (
	openTimeout = 5 * time.Second
	// A holder that answers pings but returns nothing is given up after minStall plus a generous guess at the work.
	minStall = 30 * time.Second
	maxStall = control.SessionIdle
	// A holder can claim any round trip and any speed.
	maxRTT = 5 * time.Second
)

// A hopError is the failure of a route, which another route may not have.
type hopError struct {
	stage    int
	suspects []peer.ID
	cause    error
}

func (h *hopError) Error() string { return fmt.Sprintf("at stage %d: %v", h.stage, h.cause) }
func (h *hopError) Unwrap() error { return h.cause }

// A booking is a session that every holder of a route has been asked to open.
type booking struct {
	entry   *Entry
	session links.Session
	route   routing.Route
	holders []*holder
	ctx     context.Context
	cancel  context.CancelCauseFunc
	cleanup []func()
	tab     *tab

	// holders.mu guards these. opened closes when none is left unopened, and every stage then has the first cached tokens.
	unopened []*holder
	opened   chan struct{}
	cached   int
	// results is nil unless the session trains.
	results chan result

	// costs leaves out the entry's own stage and sessions, and pace is what the holders' reports promise for a token.
	costs speculate.Costs
	pace  time.Duration
}

func (e *Entry) newBooking(ctx context.Context, route routing.Route) *booking {
	b := &booking{entry: e, route: route, opened: make(chan struct{})}
	b.tab = newTab(func(tokens int) {
		for _, h := range b.holders {
			e.ledger.Owe(h.ID, tokens, b.layers(h.Stage))
		}
	})
	_, _ = rand.Read(b.session[:]) // It never fails.
	b.ctx, b.cancel = context.WithCancelCause(ctx)
	return b
}

// ends returns the entry's own links, in and out.
func (b *booking) ends() (in, out transform.LinkID) {
	return b.route[len(b.route)-1].Link, b.route[0].Link
}

// open returns once every holder has opened the session, on the terms that describe adds.
func (b *booking) open(describe func(*holder, *control.Open)) error {
	if err := b.enrol(describe); err != nil {
		return err
	}
	select {
	case <-b.opened:
		return nil
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	case <-time.After(openTimeout):
		b.entry.holders.mu.Lock()
		defer b.entry.holders.mu.Unlock()
		return blame(b.unopened, errors.New("the holder did not open the session"))
	}
}

// newStall returns a stopped timer that gives the route up. It allows for so many tokens at the holders' decoding speed,
// which is far below that of a prefill.
func (b *booking) newStall(tokens int) (timer *time.Timer, limit time.Duration) {
	limit = min(minStall+time.Duration(tokens)*min(b.pace, maxStall), maxStall)
	timer = time.AfterFunc(limit, func() { b.cancel(blame(b.holders, fmt.Errorf("nothing came back for %s", limit.Round(time.Second)))) })
	timer.Stop()
	return timer, limit
}

func blame(holders []*holder, cause error) *hopError {
	err := &hopError{cause: cause}
	for _, h := range slices.Backward(holders) {
		err.stage, err.suspects = h.Stage, append(err.suspects, h.ID)
	}
	return err
}

func (b *booking) enrol(describe func(*holder, *control.Open)) error {
	b.costs.Travel = oneWay(b.entry.links.Report(), b.route[0])
	t := b.entry.holders
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, hop := range b.route[1:] {
		h := t.byID[hop.Peer]
		if h == nil {
			return &hopError{stage: i + 1, cause: wire.ErrClosed}
		}
		h.sessions++
		b.holders, b.unopened = append(b.holders, h), append(b.unopened, h)
		b.cleanup = append(b.cleanup, h.channel.Watch())
		b.pace += tokenTime(h.report.Speed) * time.Duration(h.sessions+min(max(h.report.Others, 0), stage.MaxSessions)) // behind every other session
		b.costs.Compute += tokenTime(h.report.Speed)
		b.costs.Travel += oneWay(h.report.Links, hop)
		b.costs.Sessions = max(b.costs.Sessions, min(h.report.Others, stage.MaxSessions))
	}
	for i, h := range b.holders {
		open := control.Open{Session: b.session, In: b.route[i].Link, Out: b.route[i+1].Link}
		describe(h, &open)
		h.channel.Send(control.KindOpen, open)
	}
	t.bookings[b.session] = b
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
func (b *booking) hear(h *holder, outcome control.Outcome, lost bool) {
	if lost || outcome.Refusal != nil {
		err := blame([]*holder{h}, errors.New("the holder dropped the session"))
		if outcome.Refusal != nil {
			err.cause = outcome.Refusal
		}
		if outcome.NotFinite {
			err.cause = links.ErrNotFinite
		}
		if slices.ContainsFunc(b.holders, func(other *holder) bool { return other.ID == outcome.Neighbour }) {
			err.suspects = append(err.suspects, outcome.Neighbour)
		}
		b.cancel(err)
	} else if at := slices.Index(b.unopened, h); at >= 0 {
		b.cached = min(b.cached, max(outcome.Cached, 0))
		if b.unopened = slices.Delete(b.unopened, at, at+1); len(b.unopened) == 0 {
			close(b.opened)
		}
	}
}

var errUnasked = errors.New("the holder answered an order that it was not given")

// deliver runs under holders.mu.
func (b *booking) deliver(r result) {
	select {
	case b.results <- r:
	default:
		b.cancel(blame([]*holder{r.from}, errUnasked))
	}
}

func (b *booking) layers(stage int) int { return b.entry.self.Manifest.Stages[stage].Layers.Len() }

// locate blames the neighbour of a link that has broken.
func (b *booking) locate(err error) error {
	if broken, ok := errors.AsType[*links.Break](err); ok {
		at := slices.IndexFunc(b.holders, func(h *holder) bool { return h.ID == broken.Neighbour })
		return blame(b.holders[at:at+1], err)
	}
	return err
}

// end closes the session on every holder, and has them keep or free its cache. Call it once.
func (b *booking) end(keep bool) {
	b.cancel(nil)
	t := b.entry.holders
	t.mu.Lock()
	delete(t.bookings, b.session)
	for _, h := range b.holders {
		h.sessions--
		h.channel.Send(control.KindClose, control.Close{Session: b.session, Keep: keep})
	}
	t.mu.Unlock()
	if unpaid := b.tab.close(); unpaid > 0 {
		for _, h := range b.holders {
			b.entry.ledger.Doubt(h.ID, unpaid)
		}
	}
	for _, undo := range b.cleanup {
		undo()
	}
}
