package refresh

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Status is how a blind stage stands, as one entry sees it. It holds no secret.
type Status struct {
	// Epoch is zero unless all three seats have a verified share. Refreshes counts those since its deal.
	Epoch     Epoch
	Refreshes uint64
	// Next is when the timer is due.
	Next       time.Time
	Refreshing bool
	// Owed says why a refresh is due, since OwedSince, and Waits what holds it up.
	Owed      Reason
	OwedSince time.Time
	Waits     string
	// Unused says why each holder that is in contact but not in the View is left out.
	Unused map[peer.ID]string
}

// Status is as of the last Plan.
func (k *Keeper) Status(now time.Time) Status {
	s := Status{Refreshes: k.base.Refreshes, Refreshing: k.next != nil, Unused: map[peer.ID]string{}}
	if k.whole {
		s.Epoch, s.Next = k.epoch, k.timer()
	}
	switch {
	case k.next != nil:
		s.Owed, s.OwedSince, s.Waits = k.reason(now), k.began, k.laggard(k.next.Record.Epoch())
	case k.owed != "":
		s.Owed, s.OwedSince, s.Waits = k.owed, k.owedSince, k.obstacle(now)
	}
	for _, m := range k.members {
		if why := k.whyUnused(m, s.Waits); why != "" {
			s.Unused[m.id] = why
		}
	}
	return s
}

// laggard names a seat that cannot get an epoch.
func (k *Keeper) laggard(epoch Epoch) string {
	for _, m := range k.members {
		if m.trouble != "" && !slices.ContainsFunc(k.members, func(other *member) bool { return other.seat == m.seat && other.is(Right, epoch) }) {
			return fmt.Sprintf("a holder of seat %d: %s", m.seat, m.trouble)
		}
	}
	return ""
}

func (k *Keeper) whyUnused(m *member, waits string) string {
	switch c := m.copies[k.epoch]; {
	case m.is(Right, k.epoch):
		return ""
	case k.epoch.IsZero():
		return "no two seats have shares that fit together yet"
	case m.order != nil && m.order.Fetch != nil:
		return "it is fetching its share"
	case m.trouble != "":
		return m.trouble
	case c != nil && c.verdict == Wrong:
		return "its share is wrong, and will be replaced"
	case c != nil && m.silent:
		return "it answers the probes of its share too slowly, or not at all"
	case c != nil:
		return "its share is being verified"
	}
	return "it gets a share after the next refresh, which waits for " + cmp.Or(waits, "nothing more")
}
