package entry

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
)

const (
	// Before it renews a lease, an entry exchanges revocations with the others, unless it has just done so.
	exchangeFresh   = 10 * time.Second
	exchangePeriod  = time.Minute
	exchangeTimeout = 2 * time.Second
)

// leases renews the holders' leases, and passes revocations on.
type leases struct {
	self    folder.Membership
	book    *p2p.Book
	members *roster.Roster
	log     *slog.Logger
	holders *holders
	wake    backoff.Nudge

	renewed   map[*wire.Channel]time.Time
	exchanged time.Time
	passedOn  int // revocations
}

func newLeases(c Config, t *holders) *leases {
	l := &leases{
		self: c.Self, book: c.Host.Book, members: c.Members, log: c.Log, holders: t,
		wake: backoff.NewNudge(), passedOn: len(c.Members.Revocations()),
	}
	c.Members.Watch(l.wake.Send)
	return l
}

func (l *leases) run(ctx context.Context) {
	term, heard := l.self.Manifest.Lease, l.passedOn
	var challenges sync.WaitGroup
	defer challenges.Wait()
	for ok := true; ok; ok = backoff.Sleep(ctx, min(term/10, exchangeFresh), l.wake) {
		holders := l.holders.snapshot()
		due := func(h holder) bool { return time.Since(l.renewed[h.channel]) >= term/3 }
		age := time.Since(l.exchanged)
		if l.passOn(holders) || age >= exchangePeriod || age >= exchangeFresh && slices.ContainsFunc(holders, due) {
			l.exchange(ctx)
		}
		if heard != l.passedOn { // A revoked entry's leases are void, and it may have given any holder its latest.
			heard = l.passedOn
			clear(l.renewed)
		}
		renewed := make(map[*wire.Channel]time.Time, len(holders))
		for _, h := range holders {
			switch {
			case l.members.Revoked(h.Member):
				l.passOn(holders) // The holder hears it before its channel closes.
				h.channel.Close(wire.Refuse(wire.Denied, "%v", custody.ErrRevoked))
			case due(h) && h.Attested: // A slow VM must not hold up the others.
				challenges.Go(func() { l.renewOnReport(ctx, h) })
				renewed[h.channel] = time.Now()
			case due(h):
				l.renew(h)
				renewed[h.channel] = time.Now()
			default:
				renewed[h.channel] = l.renewed[h.channel]
			}
		}
		l.renewed = renewed
	}
}

// renewOnReport closes the channel of a VM whose report is bad. One that is merely slow keeps its sessions,
// and is asked again until the next renewal takes over.
func (l *leases) renewOnReport(ctx context.Context, h holder) {
	retry := backoff.Backoff{Min: time.Second, Max: 30 * time.Second}
	for began := time.Now(); time.Since(began) < l.self.Manifest.Lease/3 && h.channel.Err() == nil; {
		switch err := l.members.Challenge(ctx, h.ID); {
		case err == nil:
			l.renew(h)
			return
		case !errors.Is(err, attest.ErrNoReport):
			h.channel.Close(wire.Refuse(wire.Denied, "%v", err))
		case !backoff.Sleep(ctx, retry.Next(), nil):
			return
		}
	}
}

func (l *leases) renew(h holder) {
	tenancy, err := custody.NewTenancy(l.self.Key, l.self.Grant, h.Member, h.runKey, time.Now().Add(l.self.Manifest.Lease))
	if err == nil {
		err = l.members.Lease(h.ID, tenancy)
	}
	if err != nil {
		h.channel.Close(err)
		return
	}
	h.channel.Send(control.KindLease, tenancy)
	l.holders.touch()
}

// passOn sends new revocations to the holders, and reports whether there were any. It sends each once, since a holder
// catches up by itself as it connects and at each lease.
func (l *leases) passOn(holders []holder) bool {
	news := l.members.Revocations()[l.passedOn:]
	l.passedOn += len(news)
	for batch := range slices.Chunk(news, control.MaxRevoked) {
		for _, h := range holders {
			h.channel.Send(control.KindRevoked, batch)
		}
	}
	return len(news) > 0
}

// exchange gives up on an entry that is out of reach, since one entry must be able to run the ring alone.
func (l *leases) exchange(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	var exchanges sync.WaitGroup
	for _, id := range l.book.Entries() {
		if id == l.self.ID || l.members.IsRevoked(id) {
			continue
		}
		exchanges.Go(func() {
			_, err := l.members.Greet(ctx, id)
			if err == nil {
				err = l.members.Sync(ctx, id)
			}
			if err != nil {
				l.log.Debug("cannot exchange revocations with another entry", "error", err)
			}
		})
	}
	exchanges.Wait()
	l.exchanged = time.Now()
}
