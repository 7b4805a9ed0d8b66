package entry

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// Even a holder whose advice still holds gets a fresh sample of sponsors this often.
const advicePeriod = 5 * time.Minute

type advised struct {
	onCycle  bool
	gap      routing.Gap
	unused   string
	sponsors []peer.ID
	entries  []peer.ID
	at       time.Time
}

// adviser tells each holder whether it is on a cycle and whom to ask for links. A holder hears nothing while what it
// was last told still serves, so a join costs the same in a ring of any size.
type adviser struct {
	host    *p2p.Host
	members *roster.Roster
	links   *links.Links
	holders *holders
	lineup  *lineup

	mu   sync.Mutex
	told map[*wire.Channel]advised
}

func (a *adviser) run(ctx context.Context) {
	a.holders.follow(ctx, 20*time.Millisecond, 2*time.Second, a.advise)
}

func (a *adviser) advise() {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.lineup.current()
	_, broken := a.holders.answering(s.router).Fastest()
	gap := cmp.Or(s.Seats.vacancy(), gapOf(broken))
	onCycle, _ := s.router.Ring(session.Need{}, nil).Cycles()
	entries := otherEntries(a.members)
	entries = entries[:min(len(entries), p2p.MaxEntries)]
	a.links.Advise(entries, onCycle[s.topology.self])

	holders := a.holders.snapshot()
	sponsors, isSponsor := map[int][]peer.ID{}, map[peer.ID]bool{}
	for _, h := range holders {
		if s.topology.unusable(h) == "" && (len(h.report.Links) > 0 || s.Seats.uses(h)) {
			sponsors[h.Stage], isSponsor[h.ID] = append(sponsors[h.Stage], h.ID), true
		}
	}
	next := make(map[*wire.Channel]advised, len(holders))
	for _, h := range holders {
		last := a.told[h.channel]
		now := advised{onCycle: onCycle[h.ID] || s.Seats.uses(h), entries: entries, at: time.Now()}
		if gap != nil && (!gap.Unlinked || !now.onCycle) { // A cycle that is not verified yet soon will be.
			now.gap = *gap
		}
		if h.report.Ready {
			now.unused = s.topology.unusable(h)
		}
		others := len(sponsors[h.Stage])
		if isSponsor[h.ID] {
			others--
		}
		alive := len(slices.DeleteFunc(slices.Clone(last.sponsors), func(id peer.ID) bool { return !isSponsor[id] }))
		if now.onCycle == last.onCycle && now.gap == last.gap && now.unused == last.unused && slices.Equal(entries, last.entries) &&
			alive >= min(others, control.MaxSponsors/2) && time.Since(last.at) < advicePeriod {
			next[h.channel] = last
			continue
		}
		now.sponsors = drawSponsors(sponsors[h.Stage], h.ID)
		next[h.channel] = now
		h.channel.Send(control.KindAdvice, control.Advice{OnCycle: now.onCycle, Gap: now.gap, Unused: now.unused, Sponsors: contactsOf(a.host, now.sponsors), Entries: contactsOf(a.host, entries)})
	}
	a.told = next
}

func drawSponsors(ids []peer.ID, except peer.ID) []peer.ID {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id peer.ID) bool { return id == except })
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids[:min(len(ids), control.MaxSponsors)]
}

func contactsOf(host *p2p.Host, ids []peer.ID) []p2p.Contact {
	contacts := make([]p2p.Contact, len(ids))
	for i, id := range ids {
		contacts[i] = host.ContactOf(id)
	}
	return contacts
}
