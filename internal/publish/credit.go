package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	ledgerbook "github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/census"
)

// topUps is the publisher's memory of the top-ups that it has begun and not yet reported, by whom they are for.
// Entries keep the totals, so a publisher's folder from an older backup loses nothing.
type topUps map[string]unfinished

type unfinished struct {
	Added uint64 `json:"added"`
	Total uint64 `json:"total"`
}

// A TopUp says whom to give how many credits. It needs Operator or ID, which may be short.
type TopUp struct {
	Operator, ID string
	Credits      uint64
}

// A ToppedUp is the result of a top-up.
type ToppedUp struct {
	// Party has the new balance.
	Party
	// Resumed is what an earlier run had added when it was cut short. If that was the same amount, Added is zero.
	Added, Resumed uint64
	// Entries have saved it. The others find it with the holders.
	Entries int
}

// Credit tops up a client, a holder, an unused invite or the cap of a shared one. Until report has returned nil,
// the same top-up again only finishes this one, so it is safe to repeat after a crash at any point.
func (p *Publisher) Credit(ctx context.Context, t TopUp, report func(ToppedUp) error) error {
	if p.Manifest.Chain != nil {
		return errors.New("this model is paid for on a chain, where credit is a deposit; run `peernode ledger deposit` in the client's folder, with any wallet's --key")
	}
	members, err := p.Members(ctx)
	if err != nil {
		return err
	} else if members.Entries == 0 {
		return fmt.Errorf("this run has added nothing, since %w", errNoEntry)
	}
	party, err := t.choose(members.parties())
	if err != nil {
		return err
	}
	begun := topUps{}
	if err := p.dir.ReadIfPresent(folder.TopUps, &begun); err != nil {
		return err
	} else if begun == nil {
		begun = topUps{}
	}
	key := party.ID.String()
	result := ToppedUp{Party: party, Resumed: begun[key].Added}
	// The first round finishes any earlier top-up, and finds the total.
	total, entries, err := p.raise(ctx, members.entries, party.recipient(), begun[key].Total)
	if err == nil && result.Resumed != t.Credits {
		if t.Credits > math.MaxUint64-total {
			return fmt.Errorf("%s cannot be given more than %d more credits", party, math.MaxUint64-total)
		}
		result.Added, begun[key] = t.Credits, unfinished{Added: t.Credits, Total: total + t.Credits}
		if err := p.dir.Write(folder.TopUps, begun); err != nil {
			return err
		}
		_, entries, err = p.raise(ctx, entries, party.recipient(), begun[key].Total)
	}
	if err != nil {
		return fmt.Errorf("no entry has confirmed the top-up (%w); run the same command again, which never adds it twice", err)
	}
	result.Entries, result.Balance = len(entries), census.Balance{}
	if after, err := p.Members(ctx); err == nil && after.Entries > 0 {
		now, _ := findParty(after.parties(), key) // Without it, no balance is shown.
		result.Balance = now.Balance
	}
	if err := report(result); err != nil {
		return err
	}
	delete(begun, key)
	return p.dir.Write(folder.TopUps, begun)
}

func (p Party) recipient() census.Recipient {
	switch {
	case p.Invite:
		return census.Recipient{ID: p.ID, Kind: ledgerbook.AsInvite}
	case p.Stage != nil:
		return census.Recipient{ID: p.ID, Kind: ledgerbook.AsHolder}
	}
	return census.Recipient{ID: p.ID, Kind: ledgerbook.AsClient}
}

// raise returns the highest total that an entry holds, and the entries that have at least this one. It fails only if there is none.
func (p *Publisher) raise(ctx context.Context, entries []peer.ID, to census.Recipient, total uint64) (highest uint64, told []peer.ID, err error) {
	var mu sync.Mutex
	told, err = callEach(entries, func(entry peer.ID) error {
		held, err := census.TopUp(ctx, p.host, entry, to, total)
		mu.Lock()
		defer mu.Unlock()
		highest = max(highest, held)
		return err
	})
	if len(told) > 0 {
		err = nil
	}
	return max(highest, total), told, err
}

// choose takes a name to mean the person's client, failing that their holder, and failing that an invite that they have yet to use.
// The name of a shared invite means its cap, although all who have used it go by that name too.
func (t TopUp) choose(parties []Party) (Party, error) {
	if t.ID != "" {
		party, err := findParty(parties, t.ID)
		if err == nil && !party.Spends {
			err = fmt.Errorf("%s cannot spend credit; `peernode members` lists the clients and holders, and `peernode invite --client` makes one", party)
		}
		return party, err
	}
	operator, err := cleanOperator(t.Operator)
	if err != nil {
		return Party{}, err
	}
	rank := func(p Party) int {
		return slices.Index([]bool{p.Shared, !p.Invite && p.Stage == nil, !p.Invite, true}, true)
	}
	named := slices.DeleteFunc(parties, func(p Party) bool { return p.Operator != operator || operator == "" || !p.Spends })
	if len(named) == 0 {
		return Party{}, fmt.Errorf("no client, holder or unused client's invite has the name %q; `peernode members` lists them, and `peernode credit ID` tops up one that has no name", operator)
	}
	best := slices.MinFunc(named, func(a, b Party) int { return cmp.Compare(rank(a), rank(b)) })
	var rivals []string
	for _, party := range named {
		if rank(party) == rank(best) {
			rivals = append(rivals, party.String())
		}
	}
	if len(rivals) > 1 {
		return Party{}, fmt.Errorf("%d have that name, each with credit of its own: %s; give the ID of one in place of --operator", len(rivals), strings.Join(rivals[:min(len(rivals), 10)], ", "))
	}
	return best, nil
}
