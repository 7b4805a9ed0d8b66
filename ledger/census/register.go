package census

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/book"
)

const (
	// How often a register looks at who is connected, and saves what has changed. It adds restPerRow, so that a large one costs no more.
	lookPeriod = time.Second
	restPerRow = time.Millisecond
	// With no other change it saves this often, which bounds the error in when it last saw those who were online at a crash.
	idleSavePeriod = 20 * time.Minute
	// It reads the other entries' registers once in so many looks.
	looksPerExchange = 30
)

// Config describes a register. Every field is required.
type Config struct {
	Dir     folder.Dir
	Self    folder.Membership
	Host    *p2p.Host
	Members *roster.Roster
	Ledger  *ledger.Service
	// Bindings are the invites that the entry has bound, which an older release did without keeping a register.
	Bindings []custody.Binding
	// Holders returns how the entry itself and the holders that report to it fare, without their totals. Sound makes that current.
	Holders func() map[peer.ID]Standing
	Sound   func()
	Log     *slog.Logger
}

// A Register is an entry's roll, and its traffic. It is safe for concurrent use.
type Register struct {
	config Config

	mu      sync.Mutex
	roll    *Roll
	traffic []Minute
	unsaved bool
}

// Open reads the folder's register, and begins to answer for it. Run keeps it.
func Open(c Config) (*Register, error) {
	file, err := readSaved(c.Dir)
	if err != nil {
		return nil, err
	}
	r := &Register{config: c, roll: NewRoll(c.Self.Manifest), traffic: file.Traffic}
	r.roll.Merge(file.Page)
	for _, b := range c.Bindings {
		if r.roll.members[b.Subject].LastSeen.IsZero() {
			r.merge(Page{Members: []Member{{Peer: b.Subject, Stage: b.Stage, Invites: []peer.ID{b.Invite}}}})
		}
	}
	c.Members.OnMeet(r.Meet)
	r.Meet(c.Self.Member)
	r.serve()
	return r, nil
}

// Meet notes that a member has shown its grant. A client that spends a holder's earnings counts as that holder.
func (r *Register) Meet(m custody.Member) {
	if m.Earner == "" {
		r.merge(Page{Members: []Member{{Peer: m.ID, Operator: m.Operator, Stage: m.Stage, Tune: m.Tune, Invites: []peer.ID{m.Invite}, LastSeen: time.Now().UTC()}}})
	}
}

func (r *Register) merge(p Page) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsaved = r.roll.Merge(p.Bare()) || r.unsaved
}

func (r *Register) serve() {
	c := r.config
	publisher := func(_ context.Context, from peer.ID) error {
		if from != c.Self.Manifest.Publisher {
			return wire.Refuse(wire.Denied, "this is only for the publisher")
		}
		return nil
	}
	entries := c.Members.Guard("the publisher and its entries", custody.Member.IsEntry)
	listCall.Serve(c.Host, func(ctx context.Context, from peer.ID) error {
		if publisher(ctx, from) == nil {
			return nil
		}
		return entries(ctx, from)
	}, func(_ context.Context, from peer.ID, request listRequest) (Page, error) {
		if from != c.Self.Manifest.Publisher {
			return r.page().after(request), nil
		}
		if request == (listRequest{}) {
			c.Sound()
		}
		return r.withStandings(r.page().after(request)), nil
	})
	tellCall.Serve(c.Host, publisher, func(_ context.Context, _ peer.ID, p Page) (struct{}, error) {
		r.merge(p)
		return struct{}{}, nil
	})
	topUpCall.Serve(c.Host, publisher, func(ctx context.Context, _ peer.ID, t topUp) (uint64, error) {
		if t.To.ID.Validate() != nil || t.To.Kind >= book.Kinds {
			return 0, wire.Refuse(wire.Invalid, "a top-up must name a key or an invite")
		}
		ctx, cancel := context.WithTimeout(ctx, topUpCall.Timeout/10) // A silent holder must not hold up the reply.
		defer cancel()
		return c.Ledger.TopUp(ctx, t.To.ID, t.To.Kind, t.Total)
	})
	namesCall.Serve(c.Host, c.Members.Guard("members", func(custody.Member) bool { return true }), r.holderNames)
}

func (r *Register) holderNames(_ context.Context, _ peer.ID, ids []peer.ID) (map[string]string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := Names{}
	for _, id := range ids[:min(len(ids), pageRows)] {
		m, known := r.roll.members[id]
		if name := r.roll.operatorOf(m); known && m.Stage != custody.NoStage && (name != "" || !m.LastSeen.IsZero()) {
			names[id.String()] = name
		}
	}
	return names, nil
}

func (r *Register) page() Page {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.roll.Page()
}

func (r *Register) withStandings(p Page) Page {
	c, now := r.config, time.Now().UTC()
	holders, work := c.Holders(), map[peer.ID]Standing{}
	for _, done := range c.Ledger.Contributions() {
		work[done.Peer] = Standing{Tokens: done.Tokens, Earned: done.Amount, Trained: done.Trained}
	}
	for i := range p.Members {
		m := &p.Members[i]
		switch m.Standing = holders[m.Peer]; {
		case m.Stage == custody.NoStage:
			m.Online, m.Purse = c.Host.IsConnected(m.Peer), c.Ledger.ClientPurse(m.Peer)
		case m.Stage != 0:
			m.Purse = c.Ledger.PoolPurse(book.EarningsOf(m.Peer))
		case m.Peer != c.Self.ID:
			m.Online = c.Host.IsConnected(m.Peer)
			m.Fit = m.Online
		}
		if m.Tokens, m.Earned, m.Trained = work[m.Peer].Tokens, work[m.Peer].Earned, work[m.Peer].Trained; m.Online {
			m.LastSeen = now
		}
	}
	for i, invite := range p.Invites {
		if invite.Cap > 0 {
			p.Invites[i].Purse = c.Ledger.PoolPurse(book.Share{Pool: invite.ID, Cap: invite.Cap})
		} else if invite.Credit != nil {
			p.Invites[i].Purse = c.Ledger.PoolPurse(book.Share{Pool: invite.ID, Cap: *invite.Credit})
		}
	}
	return p
}

// Report is what `peernode members` would show if this were the only entry.
func (r *Register) Report(tokenPrice uint64) Report {
	roll := NewRoll(r.config.Self.Manifest)
	roll.Merge(r.withStandings(r.page()))
	return roll.Report(time.Now(), tokenPrice, r.config.Members.IsRevoked)
}

// Traffic returns the last day's, oldest first. The caller must not change it.
func (r *Register) Traffic() []Minute {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.traffic
}

// Run keeps the register current and saved until ctx ends.
func (r *Register) Run(ctx context.Context) {
	var exchanges sync.WaitGroup
	defer exchanges.Wait()
	var online map[peer.ID]bool
	var lastErr error
	served, savedAt, pause := r.config.Ledger.Totals().Served, time.Now(), lookPeriod
	for look, ok := 1, true; ok; look++ {
		ok = backoff.Sleep(ctx, pause, nil)
		before, total := online, r.config.Ledger.Totals().Served
		online = r.meetConnected()
		r.mu.Lock()
		if total > served {
			r.traffic, r.unsaved = addTraffic(r.traffic, time.Now(), total-served), true
		}
		due := !ok || r.unsaved || lastErr != nil || !maps.Equal(online, before) || time.Since(savedAt) > idleSavePeriod
		served, r.unsaved = total, false
		pause = lookPeriod + time.Duration(len(r.roll.members)+len(r.roll.invites))*restPerRow
		r.mu.Unlock()
		if due {
			err := r.config.Dir.Write(folder.Members, saved{Page: r.page(), Traffic: r.Traffic()})
			if err != nil && lastErr == nil {
				r.config.Log.Warn("cannot save the list of members", "error", err)
			}
			savedAt, lastErr = time.Now(), err
		}
		for id := range online {
			if m, _ := r.config.Members.Member(id); ok && m.IsEntry() && id != r.config.Self.ID && (look%looksPerExchange == 0 || !before[id]) {
				exchanges.Go(func() {
					page, _ := List(ctx, r.config.Host, id) // The next exchange tries again.
					r.merge(page)
				})
			}
		}
	}
}

func (r *Register) meetConnected() map[peer.ID]bool {
	online := map[peer.ID]bool{}
	for _, id := range append(r.config.Host.Network().Peers(), r.config.Self.ID) {
		if m, ok := r.config.Members.Member(id); ok {
			r.Meet(m)
			online[id] = true
		}
	}
	return online
}
