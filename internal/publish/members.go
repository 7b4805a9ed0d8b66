package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
)

var errNoEntry = errors.New("no entry answers; start one, or give its address with --peer")

// A Census is who the members are.
type Census struct {
	census.Report
	// Entries counts those that answered. With none, the figures are those of the last time that one did.
	Entries int `json:"entries_answering"`
	// Founders are set for a model that was born untrained.
	Founders []approvals.Founder `json:"founders,omitempty"`

	entries []peer.ID
}

// Members asks every entry that answers. It then tells each what the others and the book know, so a recovered entry gets the names back.
func (p *Publisher) Members(ctx context.Context) (Census, error) {
	roll, err := census.ReadRoll(p.dir, p.Manifest)
	if err != nil {
		return Census{}, err
	}
	roll.Merge(p.booked())
	var mu sync.Mutex
	answered, _ := callEach(p.runningEntries(ctx), func(entry peer.ID) error { // The result says whether any did.
		page, err := census.List(ctx, p.host, entry)
		mu.Lock()
		defer mu.Unlock()
		roll.Merge(page)
		return err
	})
	if len(answered) > 0 {
		_ = p.revisions.Pull(ctx, p.host, answered[0]) // A price may have come into force since. Without it, the last one known is shown.
		p.Manifest = p.InForce().Manifest
		page := roll.Page()
		// These only spare a later command its wait, and keep an entry's page current.
		_, _ = callEach(answered, func(entry peer.ID) error { return census.Tell(ctx, p.host, entry, page) })
		_ = roll.Save(p.dir)
		_ = approvals.LearnFounders(ctx, p.host, p.dir, p.founding, answered[0]) // The next command asks again.
	}
	report := roll.Report(time.Now(), p.TokenPrice(), p.revoked.Has)
	return Census{Report: report, Founders: approvals.Founders(p.dir, p.founding), Entries: len(answered), entries: answered}, ctx.Err()
}

// TokenPrice is what a client pays for a token now.
func (p *Publisher) TokenPrice() uint64 { return p.Manifest.Prices.Token }

// booked is the book's invites, as a census has them.
func (p *Publisher) booked() census.Page {
	var page census.Page
	for _, i := range p.book.Invites {
		invite := census.Invite{ID: i.ID, Role: i.Role, Stage: i.Stage, Operator: i.Operator, Expires: i.Expires, Tune: i.Tune != nil && *i.Tune, Credit: i.Credit, Cap: i.Cap}
		page.Invites = append(page.Invites, invite)
	}
	slices.SortFunc(page.Invites, func(a, b census.Invite) int { return cmp.Compare(a.ID, b.ID) })
	return page
}

// tellOfInvites lets an entry's page list a new invite. `members` makes up for a failure.
func (p *Publisher) tellOfInvites(ctx context.Context, entry peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, entryPatience)
	defer cancel()
	if p.host.IsConnected(entry) {
		_ = census.Tell(ctx, p.host, entry, p.booked())
	}
}

// runningEntries tries the publisher's own entry too, which may not have advertised yet.
func (p *Publisher) runningEntries(ctx context.Context) []peer.ID {
	searching, cancel := context.WithTimeout(ctx, entryPatience)
	defer cancel()
	advertised, _ := p.directory.Holders(searching, 0, p2p.MaxEntries)
	entries := map[peer.ID]custody.Member{p.homeEntry(): {ID: p.homeEntry()}}
	ids := []peer.ID{p.homeEntry()}
	for _, h := range advertised {
		if _, listed := entries[h.ID]; !listed {
			entries[h.ID], ids = h.Member, append(ids, h.ID)
		}
	}
	return keepAnswering(slices.DeleteFunc(ids, p.revoked.Has), func(id peer.ID) bool { return p.answers(ctx, entries[id]) })
}

// A Party is a member or an invite.
type Party struct {
	census.Place
	ID peer.ID
	// Invite is set if ID is one, and Shared if many clients may use it.
	Invite, Shared bool
	// Spends says that it can be topped up.
	Spends bool
	census.Balance
}

func (p Party) String() string {
	what := p.Role
	switch {
	case p.Shared:
		what = "shared invite"
	case p.Invite:
		what += "'s invite"
	case p.Role == "holder":
		what += " of " + p.StageName
	}
	return fmt.Sprintf("%s (%s %s)", cmp.Or(p.Operator, "someone unnamed"), what, p2p.Short(p.ID))
}

func (c Census) parties() (all []Party) {
	for _, m := range c.Members {
		all = append(all, Party{Place: m.Place, ID: m.Peer, Spends: !m.Revoked && m.Role != "entry", Balance: m.Balance})
	}
	for _, i := range c.Invites {
		party := Party{Place: i.Place, ID: i.ID, Invite: true, Shared: i.Allowance != nil, Balance: i.Balance}
		party.Spends = i.Role != "holder" && i.Role != "entry" && (i.State != "expired" || i.Users > 0)
		all = append(all, party)
	}
	return all
}

// What status and members print is six characters long, and a whole ID has 52.
var shortID = regexp.MustCompile(`^[0-9A-Za-z]{6,40}$`)

func bareID(typed string) string { return strings.Trim(typed, " \t\r\n\"',.…()") }

// findParty returns the only one whose ID ends so. Letter case counts only if some ID has it exactly.
func findParty(parties []Party, typed string) (Party, error) {
	typed = bareID(typed)
	var exact, loose []Party
	for _, party := range parties {
		id := party.ID.String()
		switch end := id[max(len(id)-len(typed), 0):]; {
		case len(typed) < len(printable.ShortID(id)):
		case end == typed:
			exact = append(exact, party)
		case strings.EqualFold(end, typed):
			loose = append(loose, party)
		}
	}
	if len(exact) == 0 {
		exact = loose
	}
	switch len(exact) {
	case 0:
		return Party{}, fmt.Errorf("no member or invite has an ID that ends in %.60q; `peernode members` lists them, and for a person, use --operator", typed)
	case 1:
		return exact[0], nil
	}
	var whole []string
	for _, party := range exact {
		whole = append(whole, fmt.Sprintf("%s is %s", party, party.ID))
	}
	return Party{}, fmt.Errorf("%q is the end of %d IDs, so give more of the one that you mean: %s", typed, len(exact), strings.Join(whole, "; "))
}

// Expand replaces each short ID among what a publisher has typed with the whole one, and returns whom those name.
func (p *Publisher) Expand(ctx context.Context, typed []string) (names []string, named []Party, _ error) {
	isShort := func(name string) bool { return shortID.MatchString(bareID(name)) }
	if !slices.ContainsFunc(typed, isShort) {
		return typed, nil, nil
	}
	members, err := p.Members(ctx)
	if err != nil {
		return nil, nil, err
	}
	parties := members.parties()
	if members.Entries == 0 { // The holders that advertise may be newer than the list.
		holders, _ := p.survey(ctx)
		for _, h := range holders {
			if !slices.ContainsFunc(parties, func(known Party) bool { return known.ID == h.ID }) {
				parties = append(parties, Party{ID: h.ID, Place: census.Place{Operator: h.Operator, Role: "holder", StageName: p.Manifest.StageName(h.Stage)}})
			}
		}
	}
	for _, name := range typed {
		if isShort(name) {
			party, err := findParty(parties, name)
			if err != nil {
				return nil, nil, err
			}
			name, named = party.ID.String(), append(named, party)
		}
		names = append(names, name)
	}
	return names, named, nil
}

// Worth words an amount of credit.
func Worth(credits, tokenPrice uint64) string {
	if tokens := ledger.Tokens(&credits, tokenPrice); tokens != nil {
		return fmt.Sprintf("%d credits (%d tokens)", credits, *tokens)
	}
	return fmt.Sprintf("%d credits", credits)
}
