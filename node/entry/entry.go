// Package entry is the part of a peer that holds stage 0: it leases stages to holders, chooses routes, and answers clients.
package entry

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/node/ratchet"
	"github.com/gimbal/gimbal/transform"
)

// Config describes an entry. Every field is required, but for the last two.
type Config struct {
	Dir      folder.Dir
	Self     folder.Membership
	Host     *p2p.Host
	Members  *roster.Roster
	Ledger   *ledger.Service
	Stage    *stage.Stage
	Links    *links.Links
	Adapters *adapters.Loader
	Log      *slog.Logger

	Draft         *draft.Model
	NoSpeculation bool
}

// An Entry is safe for concurrent use.
type Entry struct {
	self          folder.Membership
	host          *p2p.Host
	members       *roster.Roster
	ledger        *ledger.Service
	stage         *stage.Stage
	links         *links.Links
	adapters      *adapters.Loader
	log           *slog.Logger
	draft         *draft.Model // or nil
	noSpeculation bool

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	started time.Time

	holders    *holders
	tokens     *ratchet.Store
	stepRate   *wire.Limiter
	suspicion  suspicion
	canaries   *canaries
	leases     *leases
	gate       *gate
	prefixes   prefixes
	audits     *audits
	isolation  *isolation
	departures departures
	disk       disk
	failovers  atomic.Int64

	// Both are read when first needed: by an audit, or by a grammar.
	codec func() (*text.Codec, error)
	words func() *grammar.Vocabulary
}

// Start begins to serve holders and clients. ctx gives only its values.
func Start(ctx context.Context, c Config) (_ *Entry, err error) {
	e := &Entry{
		self: c.Self, host: c.Host, members: c.Members, ledger: c.Ledger, stage: c.Stage, links: c.Links, adapters: c.Adapters, log: c.Log,
		draft: c.Draft, noSpeculation: c.NoSpeculation,
		started: time.Now(), holders: newHolders(), gate: newGate(maxActive, maxQueued, maxPerClient),
	}
	e.departures.allowed = map[peer.ID]time.Time{}
	e.disk.dir = c.Dir
	e.prefixes.forget = e.forgetPrefix
	e.codec = sync.OnceValues(c.Dir.Codec)
	e.words = sync.OnceValue(func() *grammar.Vocabulary {
		codec, _ := e.codec() // The caller has checked.
		return grammar.NewVocabulary(codec, c.Self.Manifest.Config.Vocab)
	})
	e.tokens, e.stepRate = ratchet.New(c.Dir), wire.NewLimiter(stepRate)
	if e.isolation, err = openIsolation(c, e.holders.touch); err != nil {
		return nil, err
	}
	e.ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	e.canaries = &canaries{entry: e, trials: map[transform.LinkID]canaryTrial{}}
	e.leases, e.audits = newLeases(c, e.holders), newAudits(e)
	e.running.Go(func() { e.disk.watch(e.ctx, e.ledger) })
	e.running.Go(func() { e.leases.run(e.ctx) })
	e.running.Go(func() { e.audits.run(e.ctx) })
	e.running.Go(func() { (&adviser{entry: e}).run(e.ctx) })
	e.running.Go(func() { e.canaries.run(e.ctx) })
	e.running.Go(func() {
		for backoff.Sleep(e.ctx, time.Hour, c.Links.Changed) {
			e.holders.touch()
		}
	})
	control.Line().Serve(c.Host, c.Members.Guard("holders of the other stages", func(m custody.Member) bool { return m.Stage > 0 }), e.serveHolder)
	control.Departure().Serve(c.Host, c.Members.Guard("holders", func(m custody.Member) bool { return !m.IsClient() }), e.answerDeparture)
	query.Line(c.Self.Manifest.Config).Serve(c.Host, c.Members.Guard("clients", custody.Member.IsClient), e.serveClient)
	return e, nil
}

// Drain takes no new sessions, and waits until those in progress or ctx end.
func (e *Entry) Drain(ctx context.Context) { e.gate.drain(ctx) }

// Close drops every session and holder.
func (e *Entry) Close() {
	e.stop()
	e.gate.drain(context.Background())
	e.running.Wait()
}

// Sessions counts the answers in progress.
func (e *Entry) Sessions() int { return e.gate.busy() }

// Failovers counts the routes that have failed under a session.
func (e *Entry) Failovers() int64 { return e.failovers.Load() }

// otherEntries returns those that are connected.
func otherEntries(members *roster.Roster) []peer.ID {
	return members.Connected(custody.Member.IsEntry)
}
