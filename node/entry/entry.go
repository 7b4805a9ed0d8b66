// Package entry is the part of a peer that holds stage 0: it leases stages to holders, answers clients, and trains for tuners.
// The rules of routing and failover are in package session, and this package does their I/O.
package entry

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/entry/session"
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
	Seats    *Seats
	Links    *links.Links
	Adapters *adapters.Loader
	Pieces   *versions.PieceStore
	Escrow   *versions.Escrow
	Log      *slog.Logger

	Draft         *draft.Model
	NoSpeculation bool
	// ManualAudits leaves audits to callers of Audit.
	ManualAudits bool
}

// An Entry wires its parts together. It is safe for concurrent use.
type Entry struct {
	tasks      *tasks
	gate       *gate
	disk       *disk
	topology   *topology
	failover   *failover
	audits     *audits
	departures *departures
	prefixes   *prefixes
	seats      *Seats
	soundings  *soundings
}

// Start begins to serve holders, clients and tuners.
func Start(c Config) (*Entry, error) {
	m, holders := c.Self.Manifest, newHolders()
	isolation, err := openIsolation(c, holders.touch)
	if err != nil {
		return nil, err
	}
	codec := sync.OnceValues(c.Dir.Codec) // It is read when first needed: by an audit, or by a grammar.
	tasks, gate, disk := newTasks(), newGate(maxActive, maxQueued, maxPerClient), &disk{dir: c.Dir}

	// Routes: what the ring is, how one is opened, and what checks them.
	topology := &topology{self: c.Self.ID, manifest: m, members: c.Members, stage: c.Stage, links: c.Links, holders: holders, isolation: isolation}
	router := &session.Router{Topology: topology, Stages: len(m.Stages), Now: time.Now, Seated: c.Seats.check}
	opener := &opener{self: c.Self.ID, manifest: m, holders: holders, ledger: c.Ledger, stage: c.Stage, links: c.Links, adapters: c.Adapters}
	prober := &prober{opener: opener, router: router, stage: c.Stage, canary: m.Canary}
	canaries := &canaries{router: router, prober: prober, holders: holders, links: c.Links, disk: disk, log: c.Log, trials: map[transform.LinkID]canaryTrial{}}
	failover := &failover{router: router, canaries: canaries, disk: disk, adapters: c.Adapters, log: c.Log}
	sessions := &session.Config{Router: router, Host: failover, Limits: limits, Started: time.Now(), Random: rand.Float64}
	audits := &audits{
		router: router, prober: prober, isolation: isolation, disk: disk, log: c.Log, wake: backoff.NewNudge(),
		auditor: audit.New(audit.ToleranceFor(m.Quant)), prompts: auditPrompts{codec: codec, config: m.Config},
	}

	// Holders.
	leases := newLeases(c, holders)
	adviser := &adviser{host: c.Host, members: c.Members, links: c.Links, holders: holders, topology: topology, router: router, seats: c.Seats}
	soundings := &soundings{holders: holders, adviser: adviser, rate: wire.NewLimiter(soundRate)}
	arrivals := &arrivals{
		self: c.Self, members: c.Members, links: c.Links, ledger: c.Ledger, log: c.Log, holders: holders, arrived: leases.wake.Send,
		ratchets: ratchet.New(c.Dir), stepRate: wire.NewLimiter(stepRate), soundings: soundings,
	}
	departures := &departures{members: c.Members, adapters: c.Adapters, topology: topology, failover: failover, seats: c.Seats, allowed: map[peer.ID]time.Time{}}

	// Clients and tuners.
	admission := &admission{links: c.Links, ledger: c.Ledger, disk: disk, gate: gate}
	prefixes := &prefixes{forget: opener.forget}
	answers := &answers{
		manifest: m, stage: c.Stage, draft: c.Draft, noSpeculation: c.NoSpeculation, grammars: newGrammars(codec, m.Config.Vocab, c.Log),
		members: c.Members, admission: admission, sessions: sessions, opener: opener, failover: failover, prefixes: prefixes, audits: audits, seats: c.Seats,
	}
	trainer := &trainer{
		manifest: m, host: c.Host, members: c.Members, pieces: c.Pieces, escrow: c.Escrow, log: c.Log,
		admission: admission, sessions: sessions, opener: opener, failover: failover, topology: topology, audits: audits,
	}

	c.Seats.start(c, tasks, topology, failover)
	tasks.start(func(ctx context.Context) { disk.watch(ctx, c.Ledger) })
	tasks.start(leases.run)
	if !c.ManualAudits {
		tasks.start(audits.run)
	}
	tasks.start(adviser.run)
	tasks.start(canaries.run)
	tasks.start(topology.followLinks)
	clients := c.Members.Guard("clients", custody.Member.IsClient)
	control.Line().Serve(c.Host, c.Members.Guard("holders of the other stages", func(m custody.Member) bool { return m.Stage > 0 }), tasks.handler(arrivals.serve))
	control.Departure().Serve(c.Host, c.Members.Guard("holders", func(m custody.Member) bool { return !m.IsClient() }),
		func(_ context.Context, from peer.ID, _ struct{}) (struct{}, error) {
			return struct{}{}, tasks.do(func(context.Context) error { return departures.allow(from) })
		})
	query.Line(m.Config).Serve(c.Host, clients, tasks.handler(answers.serve))
	protocol.Line().Serve(c.Host, clients, tasks.handler(trainer.serve))
	return &Entry{tasks: tasks, gate: gate, disk: disk, topology: topology, failover: failover, audits: audits, departures: departures, prefixes: prefixes, seats: c.Seats, soundings: soundings}, nil
}

// SetLeaving stops the entry from letting others leave while it may leave itself.
func (e *Entry) SetLeaving(leaving bool) { e.departures.setOwn(leaving) }

// Drain takes no new sessions, and waits until those in progress or ctx end.
func (e *Entry) Drain(ctx context.Context) { e.gate.drain(ctx) }

// Close drops every session and holder, and waits for all of the entry's goroutines and stream handlers.
func (e *Entry) Close() {
	e.tasks.close()
	e.prefixes.close()
}
