// Package entry is the part of a peer that holds stage 0: it leases stages to holders, answers clients, and trains for tuners.
// The rules of routing and failover are in package session, and this package does their I/O.
package entry

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/node/pretraining"
	"github.com/gimbal/gimbal/node/ratchet"
	"github.com/gimbal/gimbal/node/rounds"
)

// Config describes an entry. Every field is required, but for the last two.
type Config struct {
	Dir       folder.Dir
	Self      folder.Membership
	Host      *p2p.Host
	Members   *roster.Roster
	Approvals *approvals.Service
	Ledger    *ledger.Service
	Revisions *revisions.Service
	Links     *links.Links
	Pieces    *versions.PieceStore
	Escrow    *versions.Escrow
	Log       *slog.Logger

	Pretraining *pretraining.Runs
	Coordinator *rounds.Coordinator

	Draft         *draft.Model
	NoSpeculation bool
	// Learn is the idle time that the drafter may spend on learning, after IdleWait (or else a minute) with no client.
	Learn, IdleWait time.Duration
	// ManualAudits leaves audits to callers of Audit.
	ManualAudits bool
}

// An Entry wires its parts together. It is safe for concurrent use.
type Entry struct {
	config     Config
	tasks      *tasks
	gate       *gate
	idleness   *idleness
	disk       *disk
	holders    *holders
	isolation  *isolation
	lineup     *lineup
	departures *departures
	soundings  *soundings

	failovers   atomic.Int64
	auditCounts auditCounts
}

// Start begins to serve holders, and clients and tuners under a first revision.
func Start(c Config, first Loaded) (*Entry, error) {
	holders, lineup := newHolders(), &lineup{store: c.Revisions}
	isolation, err := openIsolation(c, holders.touch)
	if err != nil {
		return nil, err
	}
	tasks, disk := newTasks(), &disk{dir: c.Dir}
	leases := newLeases(c, holders)
	adviser := &adviser{host: c.Host, members: c.Members, links: c.Links, holders: holders, lineup: lineup}
	soundings := &soundings{holders: holders, adviser: adviser, rate: wire.NewLimiter(soundRate)}
	arrivals := &arrivals{
		self: c.Self, members: c.Members, links: c.Links, ledger: c.Ledger, log: c.Log, holders: holders, arrived: leases.wake.Send,
		ratchets: ratchet.New(c.Dir), stepRate: wire.NewLimiter(stepRate), soundings: soundings,
	}
	departures := &departures{members: c.Members, lineup: lineup, coordinator: c.Coordinator, allowed: map[peer.ID]time.Time{}}
	e := &Entry{
		config: c, tasks: tasks, gate: newGate(maxActive, maxQueued, maxPerClient), idleness: newIdleness(), disk: disk,
		holders: holders, isolation: isolation, lineup: lineup, departures: departures, soundings: soundings,
	}
	e.Serve(first)
	c.Revisions.Watch(holders.touch)
	c.Approvals.Watch(holders.touch)

	tasks.start(func(ctx context.Context) { disk.watch(ctx, c.Ledger) })
	tasks.start(leases.run)
	tasks.start((&lookout{holders: holders, links: c.Links}).run)
	tasks.start(adviser.run)
	tasks.start(lineup.current().topology.followLinks)
	clients := c.Members.Guard("clients", custody.Member.IsClient)
	control.Line().Serve(c.Host, c.Members.Guard("holders of the other stages", func(m custody.Member) bool { return m.Stage > 0 }), tasks.handler(arrivals.serve))
	control.Departure().Serve(c.Host, c.Members.Guard("holders", func(m custody.Member) bool { return !m.IsClient() }),
		func(_ context.Context, from peer.ID, _ struct{}) (struct{}, error) {
			return struct{}{}, tasks.do(func(context.Context) error { return departures.allow(from) })
		})
	query.Line(c.Self.Manifest.Config).Serve(c.Host, clients, tasks.handler(e.idleness.during(lineup.answer)))
	protocol.Line().Serve(c.Host, clients, tasks.handler(e.idleness.during(lineup.train)))
	pretrainer := newPretrainer(e)
	protocol.PretrainingLine().Serve(c.Host, pretrainer.guardPublisher, tasks.handler(e.idleness.during(pretrainer.serve)))
	return e, nil
}

// SetLeaving stops the entry from letting others leave while it may leave itself.
func (e *Entry) SetLeaving(leaving bool) { e.departures.setOwn(leaving) }

// Drain takes no new sessions, and waits until those in progress or ctx end.
func (e *Entry) Drain(ctx context.Context) { e.gate.drain(ctx) }

// Close drops every session and holder, and waits for all of the entry's goroutines and stream handlers.
func (e *Entry) Close() {
	e.tasks.close()
	e.lineup.close()
}
