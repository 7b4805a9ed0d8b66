package entry

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/transform"
)

// A Loaded is a revision whose weights are in memory. Revisions that differ only in prices or text have the same ones.
type Loaded struct {
	*revision.Revision
	Stage    *stage.Stage
	Seats    *Seats
	Adapters *adapters.Loader
}

// A served is the part of an entry that works under one revision. Its routes go only through holders that have that revision,
// and it has its own prefix cache, canary and audits, so nothing that it computes can mix two.
type served struct {
	Loaded
	tasks    *tasks
	topology *topology
	router   *session.Router
	failover *failover
	prober   *prober
	audits   *audits
	prefixes *prefixes
	answers  *answers
	trainer  *trainer
	drafting *drafting // or nil

	sessions int // lineup.mu guards it
	// obstacle is why a pending revision is not in force yet.
	obstacle atomic.Pointer[string]
}

// Serve adds a revision. If that is pending, the entry puts it in force once it has a route.
func (e *Entry) Serve(l Loaded) {
	c, m, holders, disk := e.config, l.Manifest, e.holders, e.disk
	s, tariff := &served{Loaded: l, tasks: newTasks()}, c.Ledger.At(l.Prices)
	codec := sync.OnceValues(func() (*text.Codec, error) { return c.Dir.CodecOf(l.Revision) }) // It is read when first needed: by an audit, or by a grammar.

	// Routes: what the ring is, how one is opened, and what checks them.
	s.topology = &topology{self: c.Self.ID, revision: l.Revision, manifest: m, members: c.Members, approvals: c.Approvals, stage: l.Stage, links: c.Links, holders: holders, isolation: e.isolation}
	s.router = &session.Router{Topology: s.topology, Stages: len(m.Stages), Now: time.Now, Seated: l.Seats.check}
	opener := &opener{self: c.Self.ID, revision: l.ID, manifest: m, holders: holders, ledger: c.Ledger, stage: l.Stage, links: c.Links, adapters: l.Adapters}
	s.prober = &prober{opener: opener, router: s.router, stage: l.Stage, canary: m.Canary}
	canaries := &canaries{router: s.router, prober: s.prober, holders: holders, links: c.Links, disk: disk, log: c.Log, trials: map[transform.LinkID]canaryTrial{}}
	canaries.isMoot = func() bool { return !m.HasWeights() && c.Revisions.State().InForce().Manifest.Serves() }
	s.failover = &failover{router: s.router, canaries: canaries, disk: disk, adapters: l.Adapters, log: c.Log, count: &e.failovers}
	sessions := &session.Config{Router: s.router, Host: s.failover, Limits: limits, Started: time.Now(), Random: rand.Float64}
	s.audits = &audits{
		auditCounts: &e.auditCounts, router: s.router, prober: s.prober, isolation: e.isolation, disk: disk, log: c.Log, wake: backoff.NewNudge(),
		auditor: audit.New(audit.ToleranceOf(m.Description)), prompts: auditPrompts{codec: codec, config: m.Config},
		isInForce: func() bool { return e.lineup.isInForce(l.Revision) },
	}

	s.drafting = e.newDrafting(s, codec)

	// Clients and tuners.
	admission := &admission{members: c.Members, revision: l.Revision, links: c.Links, ledger: c.Ledger, tariff: tariff, disk: disk, gate: e.gate}
	s.prefixes = &prefixes{forget: opener.forget}
	s.answers = &answers{
		manifest: m, stage: l.Stage, draft: c.Draft, drafter: s.drafting, noSpeculation: c.NoSpeculation, grammars: newGrammars(codec, m.Config.Vocab, c.Log),
		members: c.Members, admission: admission, sessions: sessions, opener: opener, failover: s.failover, prefixes: s.prefixes, audits: s.audits, seats: l.Seats,
	}
	s.trainer = &trainer{
		manifest: m, host: c.Host, members: c.Members, pieces: c.Pieces, escrow: c.Escrow, log: c.Log,
		admission: admission, sessions: sessions, opener: opener, failover: s.failover, topology: s.topology, audits: s.audits,
		isReplaced: func() bool { return c.Revisions.State().InForce().After(l.Revision) },
	}

	l.Seats.start(c, e.lineup, s)
	if !c.ManualAudits && m.Serves() {
		s.tasks.start(s.audits.run)
	}
	if s.drafting != nil {
		s.tasks.start(s.drafting.run)
	}
	if !l.IsDraft() {
		s.tasks.start(canaries.run)
		s.tasks.start(func(ctx context.Context) { s.bringIntoForce(ctx, c.Revisions, c.Log) })
	}
	e.lineup.add(s)
	holders.touch()
}

// Drop stops serving a revision, unless it still has sessions.
func (e *Entry) Drop(id revision.ID) bool {
	s, idle := e.lineup.remove(id)
	if s != nil {
		s.close()
		e.holders.touch()
	}
	return idle
}

func (s *served) close() {
	s.tasks.close()
	s.prefixes.close()
}

// Uses returns the revisions that the entry serves, and those of them that have sessions.
func (e *Entry) Uses() (loaded, busy []revision.ID) { return e.lineup.uses() }

// Obstacle says why a pending revision that the entry serves is not in force yet.
func (e *Entry) Obstacle(id revision.ID) string {
	if s := e.lineup.find(id); s != nil && s.obstacle.Load() != nil {
		return *s.obstacle.Load()
	}
	return ""
}
