package book

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// MaxSpenders bounds the client keys through which one holder spends its earnings.
const MaxSpenders = 16

// Why a client is given no share of a pool.
var (
	ErrOtherPool       = errors.New("this folder already shares another invite's credit, or a holder's; join with a new --dir")
	errTooManySpenders = fmt.Errorf("this holder has already spent its earnings from %d client folders; restore one of them, or ask the publisher for a client's invite", MaxSpenders)
)

// A Kind says what a top-up's ID stands for. One ID can be several, since an invite's secret is a key too.
type Kind uint8

// What an ID can stand for.
const (
	AsClient Kind = iota
	AsInvite
	AsHolder
	Kinds
)

// Credit is what a client has been given. Like the rest of an account it only grows, so copies merge in any order.
type Credit struct {
	// Invites are the ones that the client has redeemed for itself alone, in the order of their IDs.
	Invites []Invite `json:"invites,omitempty"`
	// ToppedUp is all that the publisher has added. An invite or a holder has an account just for this.
	ToppedUp [Kinds]uint64 `json:"top_ups,omitzero"`
	Share    Share         `json:"share,omitzero"`
	// Drawn is what it had taken from its pool when it was last given credit, which so does not go to refill the pool.
	Drawn uint64 `json:"drawn,omitempty"`
	// Surcharges are what each entry has taken from the credit besides its price, and so with no receipt.
	Surcharges []Spending `json:"surcharges,omitempty"`
}

// A Share lets a client that has spent its own credit draw up to an allowance from a pool, which other keys draw from too.
// The pool is a shared invite, which holds Cap, or a holder, which holds its earnings.
type Share struct {
	Pool      peer.ID `json:"pool"`
	Allowance uint64  `json:"allowance"`
	Cap       uint64  `json:"cap,omitempty"`
}

// EarningsOf is the share of a key that spends a holder's earnings.
func EarningsOf(holder peer.ID) Share { return Share{Pool: holder, Allowance: Unlimited} }

func (s Share) isEarnings() bool { return s.Pool != "" && s == EarningsOf(s.Pool) }

// IsZero reports whether nothing has been given.
func (c Credit) IsZero() bool { return c.equal(Credit{}) }

func (c Credit) equal(o Credit) bool {
	return c.ToppedUp == o.ToppedUp && c.Share == o.Share && c.Drawn == o.Drawn && slices.Equal(c.Invites, o.Invites) && slices.Equal(c.Surcharges, o.Surcharges)
}

// merged never changes c's list, which a row that is being saved may share. A key's first pool is its only one.
func (c Credit) merged(o Credit) Credit {
	c.Share, c.Drawn = cmp.Or(c.Share, o.Share), max(c.Drawn, o.Drawn)
	for kind, total := range o.ToppedUp {
		c.ToppedUp[kind] = max(c.ToppedUp[kind], total)
	}
	for _, surcharge := range o.Surcharges {
		c.Surcharges = withSpending(c.Surcharges, surcharge)
	}
	for _, invite := range o.Invites {
		c.Invites = withInvite(c.Invites, invite)
	}
	return c
}

// Give adds credit to an account. Giving the same again changes nothing.
func (b *Book) Give(to peer.ID, credit Credit) error {
	held, share := b.Account(to).Credit, credit.Share
	if held.Share.Pool == "" && share.isEarnings() { // Anyone can make keys, so a holder's get no account for nothing.
		if b.poolSize(share) == 0 {
			return fmt.Errorf("%w: this holder has earned nothing yet", ErrNoCredit)
		} else if len(b.sharers[share.Pool]) >= MaxSpenders {
			return errTooManySpenders
		}
	}
	if held.Share.Pool != "" && share.Pool != "" && held.Share.Pool != share.Pool {
		return ErrOtherPool
	}
	credit.Invites = b.queued(to, credit.Invites)
	if merged := held.merged(credit); !merged.equal(held) {
		a, err := b.account(to)
		if err != nil {
			return err
		}
		merged.Drawn = max(merged.Drawn, b.draw(&a.Account))
		a.Credit, b.changedAccounts[to] = merged, true
		b.noteCredit(a)
	}
	return nil
}

// Surcharge takes credits from a client that has been charged here, even if it has none left.
func (b *Book) Surcharge(client peer.ID, credits uint64) {
	a, here := b.accounts[client], Spending{Entry: b.config.Signer.Statement.Peer, Count: record.Count{Amount: credits}}
	if a == nil {
		return
	}
	if at := slices.IndexFunc(a.Credit.Surcharges, func(s Spending) bool { return s.Entry == here.Entry }); at >= 0 {
		here.Count = here.Plus(a.Credit.Surcharges[at].Count)
	}
	a.Credit.Surcharges, b.changedAccounts[client] = withSpending(a.Credit.Surcharges, here), true
	b.noteCredit(a)
}

func (c Credit) surcharged() (sum uint64) {
	for _, s := range c.Surcharges {
		sum = plus(sum, s.Amount)
	}
	return sum
}

// noteCredit follows any change to an account's credit or totals, other than Earn's.
func (b *Book) noteCredit(a *account) {
	if pool := a.Credit.Share.Pool; pool != "" && !a.sharing {
		a.sharing, b.sharers[pool] = true, append(b.sharers[pool], a)
	}
	clear(b.drawn)
}

func plus(a, b uint64) uint64  { return a + min(b, ^a) }
func minus(a, b uint64) uint64 { return a - min(a, b) }

func (b *Book) isRevoked(id peer.ID) bool { return b.config.Revoked != nil && b.config.Revoked(id) }

func (b *Book) toppedUp(id peer.ID, kind Kind) uint64 {
	if a := b.accounts[id]; a != nil {
		return a.Credit.ToppedUp[kind]
	}
	return 0
}

// own is the credit that a client shares with nobody.
func (b *Book) own(a *Account) uint64 {
	own := a.Credit.ToppedUp[AsClient]
	for _, invite := range a.Credit.Invites {
		own = plus(own, b.worth(a, invite))
	}
	return own
}

// draw is what a client has taken from its pool. The allowance bounds it, since a client can sign for more than it was served.
func (b *Book) draw(a *Account) uint64 {
	return min(max(minus(a.used(), b.own(a)), a.Credit.Drawn), a.Credit.Share.Allowance)
}

func (b *Book) drawnFrom(pool peer.ID) uint64 {
	drawn, known := b.drawn[pool]
	if !known && len(b.sharers[pool]) > 0 {
		for _, a := range b.sharers[pool] {
			drawn = plus(drawn, b.draw(&a.Account))
		}
		b.drawn[pool] = drawn
	}
	return drawn
}

// charge adds to an account's count, and keeps its pool's sum without going through the other sharers.
func (b *Book) charge(a *account, cost record.Count) {
	b.closeRevoked(&a.Account)
	drawn, known := b.drawn[a.Credit.Share.Pool]
	if !known {
		a.Earned = a.Earned.Plus(cost)
		return
	}
	before := b.draw(&a.Account)
	a.Earned = a.Earned.Plus(cost)
	b.drawn[a.Credit.Share.Pool] = plus(drawn, minus(b.draw(&a.Account), before))
}

func (b *Book) poolSize(share Share) uint64 {
	if share.Pool == "" || b.isRevoked(share.Pool) {
		return 0
	}
	if !share.isEarnings() {
		return plus(share.Cap, b.toppedUp(share.Pool, AsInvite))
	}
	size := b.toppedUp(share.Pool, AsHolder)
	if b.config.Earnings != nil {
		size = plus(size, b.config.Earnings(share.Pool))
	}
	return size
}

// Pool returns what has been drawn from a share's pool at all entries, and what is left in it.
func (b *Book) Pool(share Share) (drawn, left uint64) {
	drawn = b.drawnFrom(share.Pool)
	return drawn, minus(b.poolSize(share), drawn)
}

// Limit is the most that a client may spend, at all entries together, if the others in its pool spend no more.
func (b *Book) Limit(payer peer.ID) uint64 {
	a := b.Account(payer)
	_, left := b.Pool(a.Credit.Share)
	return minus(plus(b.own(&a), min(plus(b.draw(&a), left), a.Credit.Share.Allowance)), a.Credit.surcharged())
}

func (a Account) used() uint64 { return plus(a.Spent().Amount, a.Credit.surcharged()) }

// Spent is what the payer has been charged, here and at other entries.
func (a Account) Spent() record.Count {
	spent := a.Earned
	for _, other := range a.Elsewhere {
		spent = spent.Plus(other.Count)
	}
	return spent
}
