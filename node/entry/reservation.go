package entry

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

const (
	openTimeout = 5 * time.Second
	// A holder can claim any round trip and any speed.
	maxRTT = 5 * time.Second
)

// An opener opens sessions on given routes: a pipeline for inference, or a trainingRoute.
type opener struct {
	self     peer.ID
	revision revision.ID
	manifest *manifest.Manifest
	holders  *holders
	ledger   *ledger.Service
	stage    *stage.Stage
	links    *links.Links
	adapters *adapters.Loader
	// borrows has pipelines give way to any other session, on every stage.
	borrows bool
}

// A reservation is a session that every holder of a route has been asked to open.
type reservation struct {
	revision revision.ID
	manifest *manifest.Manifest
	table    *holders
	ledger   *ledger.Service

	id, cache links.Session
	route     routing.Route
	holders   []*holder
	ctx       context.Context
	cancel    context.CancelCauseFunc
	cleanup   []func()
	payments  *payments
	// unbilled is set in pretraining, which is paid by the round.
	unbilled bool
	// patience is how long the holders may take to open the session.
	patience time.Duration
	// resumed is set if they may first have a frame of the last route to finish.
	resumed bool
	// news ends with ctx, and at an alert unless shouldMove is nil.
	news       context.Context
	tell       context.CancelCauseFunc
	shouldMove func() bool
	// starts is set before the first frame, or never.
	starts session.Starts

	// table.mu guards these. opened closes when none is left unopened.
	unopened []*holder
	opened   chan struct{}
	holdings []session.Holding // by stage
	branches bool              // each stage has room for rival guesses
	// results is nil unless the session trains.
	results chan result

	// costs leaves out the entry's own stage and sessions, and pace is what the holders' reports promise for a token.
	costs speculate.Costs
	pace  time.Duration
}

func (o *opener) newReservation(ctx context.Context, route routing.Route) *reservation {
	r := &reservation{revision: o.revision, manifest: o.manifest, table: o.holders, ledger: o.ledger, route: route, patience: openTimeout, opened: make(chan struct{})}
	r.holdings = make([]session.Holding, len(route))
	r.payments = newPayments(func(sent model.Range) {
		for _, h := range r.holders {
			if tokens := r.computed(h.Stage, sent); tokens > 0 {
				r.ledger.At(r.manifest.Prices).Owe(h.ID, tokens, r.layers(h.Stage))
			}
		}
	})
	r.costs.Travel = oneWay(o.links.Report(), route[0])
	r.id, r.cache = newName(), newName()
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.listen()
	return r
}

func newName() (name links.Session) {
	_, _ = rand.Read(name[:]) // It never fails.
	return name
}

// computed counts the tokens that a stage computes among some of those sent, which are numbered from the route's first.
func (r *reservation) computed(stage int, sent model.Range) int {
	skipped := 0
	if r.starts != nil {
		skipped = r.starts[stage] - r.starts.First()
	}
	return max(sent.End-max(sent.First, skipped), 0)
}

// work is what the holders and the seats have been sent to compute, in tokens times layers.
func (r *reservation) work() (sum int) {
	m, sent := r.manifest, model.Range{End: r.payments.total()}
	for stage := 1; m.HasStage(stage); stage++ {
		tokens := r.computed(0, sent) // A seat works whenever the entry does.
		if m.InRing(stage) {
			tokens = r.computed(stage, sent)
		}
		sum += tokens * m.Held(stage).Layers.Len()
	}
	return sum
}

// newTimer returns a stopped timer that gives the route up with a cause.
func (r *reservation) newTimer(cause error) *time.Timer {
	timer := time.AfterFunc(time.Hour, func() { r.cancel(cause) })
	timer.Stop()
	return timer
}

// countSent records tokens that have left for the holders.
func (r *reservation) countSent(tokens int) {
	if r.unbilled {
		return
	}
	own := r.computed(0, r.payments.sent(tokens))
	r.ledger.At(r.manifest.Prices).OwnWork(own, r.layers(0)-r.manifest.BlindLayers().Len())
}

// ends returns the entry's own links, in and out.
func (r *reservation) ends() (in, out transform.LinkID) {
	return r.route[len(r.route)-1].Link, r.route[0].Link
}

// open returns once every holder has opened the session, on the terms that describe adds.
func (r *reservation) open(describe func(*holder, *control.Open)) error {
	if err := r.request(describe); err != nil {
		return err
	}
	if r.resumed {
		r.patience += limits.Finishing(r.pace)
	}
	for late := time.After(r.patience); ; {
		select {
		case <-r.opened:
			return nil
		case <-r.news.Done():
			if err := r.heed(); err != nil {
				return err
			}
		case <-late:
			r.table.mu.Lock()
			err := blame(r.unopened, errors.New("the holder did not open the session"))
			r.table.mu.Unlock()
			return err
		}
	}
}

func blame(holders []*holder, cause error) *session.Fault {
	err := &session.Fault{Cause: cause}
	for _, h := range slices.Backward(holders) {
		err.Stage, err.Suspects = h.Stage, append(err.Suspects, h.ID)
	}
	return err
}

func (r *reservation) request(describe func(*holder, *control.Open)) error {
	t := r.table
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, hop := range r.route[1:] {
		h := t.byID[hop.Peer]
		if h == nil {
			return &session.Fault{Stage: i + 1, Cause: wire.ErrClosed}
		}
		h.sessions++
		r.holders, r.unopened = append(r.holders, h), append(r.unopened, h)
		r.cleanup = append(r.cleanup, h.channel.Watch())
		r.pace += session.TokenTime(h.report.Speed) * time.Duration(h.sessions+min(max(h.report.Others, 0), stage.MaxSessions)) // behind every other session
		r.costs.Compute += session.TokenTime(h.report.Speed)
		r.costs.Travel += oneWay(h.report.Links, hop)
		r.costs.Sessions = max(r.costs.Sessions, min(h.report.Others, stage.MaxSessions))
	}
	for i, h := range r.holders {
		open := control.Open{Session: r.id, Cache: r.cache, Revision: r.revision, In: r.route[i].Link, Out: r.route[i+1].Link}
		describe(h, &open)
		h.channel.Send(control.KindOpen, open)
	}
	if len(r.holders) == 0 {
		close(r.opened)
	}
	t.reservations[r.id] = r
	t.reserved.Send()
	if slices.ContainsFunc(r.holders, func(h *holder) bool { return h.quiet }) { // It may not have been when the route was chosen.
		r.alert()
	}
	return nil
}

func oneWay(report []routing.Link, hop routing.Hop) time.Duration {
	for _, link := range report {
		if link.ID == hop.Link {
			return min(max(link.RTT, 0), maxRTT) / 2
		}
	}
	return 0
}

// hear runs under table.mu.
func (r *reservation) hear(h *holder, outcome control.Outcome, lost bool) {
	if lost || outcome.Refusal != nil {
		err := blame([]*holder{h}, errors.New("the holder dropped the session"))
		if outcome.Refusal != nil {
			err.Cause = outcome.Refusal
		}
		if outcome.NotFinite {
			err.Cause = links.ErrNotFinite
		}
		if slices.ContainsFunc(r.holders, func(other *holder) bool { return other.ID == outcome.Neighbour }) {
			err.Suspects = append(err.Suspects, outcome.Neighbour)
		}
		r.cancel(err)
	} else if at := slices.Index(r.unopened, h); at >= 0 {
		if len(outcome.Gaps) > engine.MaxGaps {
			outcome.Cached, outcome.Gaps = 0, nil
		}
		r.holdings[h.Stage], r.branches = holding(outcome.Cached, outcome.Replays, outcome.Gaps), r.branches && outcome.Branches
		if r.unopened = slices.Delete(r.unopened, at, at+1); len(r.unopened) == 0 {
			close(r.opened)
		}
	}
}

func holding(tokens int, replays bool, gaps []model.Range) session.Holding {
	return session.Holding{Tokens: tokens, Replays: replays, Resumable: func(position int) int { return engine.Resumable(position, gaps) }}
}

var errUnasked = errors.New("the holder answered an order that it was not given")

// deliver runs under table.mu.
func (r *reservation) deliver(res result) {
	select {
	case r.results <- res:
	default:
		r.cancel(blame([]*holder{res.from}, errUnasked))
	}
}

func (r *reservation) layers(stage int) int { return r.manifest.Stages[stage].Layers.Len() }

// locate blames the neighbour of a link that has broken.
func (r *reservation) locate(err error) error {
	if broken, ok := errors.AsType[*links.Break](err); ok {
		at := slices.IndexFunc(r.holders, func(h *holder) bool { return h.ID == broken.Neighbour })
		return blame(r.holders[at:at+1], err)
	}
	return err
}

// end closes the session on every holder, and has them keep or free its cache. Call it once.
func (r *reservation) end(keep bool) {
	r.cancel(nil)
	t := r.table
	t.mu.Lock()
	delete(t.reservations, r.id)
	for _, h := range r.holders {
		h.sessions--
		h.channel.Send(control.KindClose, control.Close{Cache: r.cache, Keep: keep})
	}
	t.mu.Unlock()
	unsettled := r.payments.close()
	for _, h := range r.holders {
		if unpaid := r.computed(h.Stage, unsettled); unpaid > 0 {
			r.ledger.At(r.manifest.Prices).Owe(h.ID, 0, r.layers(h.Stage)) // A doubt counts at the highest price so far, which this may be.
			r.ledger.Doubt(h.ID, unpaid)
		}
	}
	for _, undo := range r.cleanup {
		undo()
	}
}
