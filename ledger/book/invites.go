package book

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// An Invite is the credit that came with one. A client spends its invites oldest first, so that revoking one takes only what is left of it.
type Invite struct {
	ID     peer.ID `json:"id"`
	Credit uint64  `json:"credit"`
	// Place is how many invites the client had when it redeemed this one, and After how much of its own credit it had spent.
	Place int    `json:"place,omitempty"`
	After uint64 `json:"after,omitempty"`
	// Closed says that the invite was revoked, when Spent of it was.
	Closed bool   `json:"closed,omitempty"`
	Spent  uint64 `json:"spent,omitempty"`
}

func findInvite(all []Invite, id peer.ID) (int, bool) {
	return slices.BinarySearchFunc(all, id, func(i Invite, id peer.ID) int { return cmp.Compare(i.ID, id) })
}

// withInvite never changes its argument, which a row that is being saved may share.
func withInvite(all []Invite, invite Invite) []Invite {
	at, found := findInvite(all, invite.ID)
	all = slices.Clone(all)
	if !found {
		return slices.Insert(all, at, invite)
	}
	held := &all[at]
	held.Place, held.After = min(held.Place, invite.Place), min(held.After, invite.After)
	held.Closed, held.Spent = held.Closed || invite.Closed, max(held.Spent, invite.Spent)
	return all
}

// queued returns the invites that are new to a client, placed behind the credit that it has.
func (b *Book) queued(client peer.ID, invites []Invite) (fresh []Invite) {
	a := b.Account(client)
	for _, invite := range invites {
		if _, found := findInvite(a.Credit.Invites, invite.ID); !found {
			invite.Place, invite.After = len(a.Credit.Invites)+len(fresh), min(minus(a.used(), b.draw(&a)), b.own(&a))
			fresh = append(fresh, invite)
		}
	}
	return fresh
}

func (b *Book) size(invite Invite) uint64 {
	if invite.Closed {
		return invite.Spent
	}
	return plus(invite.Credit, b.toppedUp(invite.ID, AsInvite))
}

// worth is what an invite adds to a client's limit. A revoked one adds what has been spent of it.
func (b *Book) worth(a *Account, invite Invite) uint64 {
	if invite.Closed || !b.isRevoked(invite.ID) {
		return b.size(invite)
	}
	var start uint64
	for _, older := range slices.SortedStableFunc(slices.Values(a.Credit.Invites), func(x, y Invite) int { return cmp.Compare(x.Place, y.Place) }) {
		if start = max(start, older.After); older.ID == invite.ID {
			break
		}
		start = plus(start, b.size(older))
	}
	return min(b.size(invite), minus(minus(a.used(), a.Credit.Drawn), start))
}

// closeRevoked comes before a charge, which a revoked invite must not pay for.
func (b *Book) closeRevoked(a *Account) {
	for _, invite := range a.Credit.Invites {
		if !invite.Closed && b.isRevoked(invite.ID) {
			invite.Spent = b.worth(a, invite)
			invite.Closed = true
			a.Credit.Invites = withInvite(a.Credit.Invites, invite)
		}
	}
}
