package book

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// Every count and receipt only grows, so copies of a row merge in any order, and an old copy does no harm.

// Spending is what a client has spent at one entry.
type Spending struct {
	Entry peer.ID `json:"entry"`
	record.Count
}

// Salvage merges what is left of a damaged book, the best source first. The result may lack anything,
// so it opens as after a crash.
func Salvage(remains ...State) State {
	meta, debts, accounts := Meta{Running: true}, map[peer.ID]Debt{}, map[peer.ID]Account{}
	for _, s := range remains {
		if s.Meta != nil {
			meta.OwnWork = meta.OwnWork.Max(s.Meta.OwnWork)
		}
		for _, d := range s.Debts {
			debts[d.Payee] = debts[d.Payee].merged(d)
		}
		for _, a := range s.Accounts {
			accounts[a.Payer] = accounts[a.Payer].merged(a)
		}
	}
	whole := State{Meta: &meta}
	for _, id := range sortedKeys(debts) {
		whole.Debts = append(whole.Debts, debts[id])
	}
	for _, id := range sortedKeys(accounts) {
		whole.Accounts = append(whole.Accounts, accounts[id])
	}
	return whole
}

// merged leaves the debt unacknowledged, and allowing for no crash yet.
func (d Debt) merged(o Debt) Debt {
	merged := Debt{
		Payee: o.Payee, Statement: cmp.Or(d.Statement, o.Statement), Credit: cmp.Or(d.Credit, o.Credit),
		Seen: d.Seen.Max(o.Seen), Doubt: max(d.Doubt, o.Doubt), Price: max(d.Price, o.Price), Bill: d.Bill.Max(o.Bill),
		Surcharged: max(d.Surcharged, o.Surcharged),
	}
	if merged.Statement != nil {
		merged.Receipt = higher(d.Receipt, o.Receipt)
	}
	return merged
}

func (a Account) merged(o Account) Account {
	a.Payer, a.Statement = o.Payer, cmp.Or(a.Statement, o.Statement)
	// A payer can sign with a new key, for which it has no deposit.
	if o.Receipt != nil && a.Statement != nil && o.Receipt.Payer == a.Statement.Address {
		a.Receipt = higher(a.Receipt, o.Receipt)
	}
	a.Earned, a.Price = a.Earned.Max(o.Earned).Max(record.Total(a.Receipt)), max(a.Price, o.Price)
	a.Credit = a.Credit.merged(o.Credit)
	for _, spent := range o.Elsewhere {
		a.Elsewhere = withSpending(a.Elsewhere, spent)
	}
	return a
}

func higher(held, other *record.Receipt) *record.Receipt {
	if held == nil || !record.Total(held).Covers(record.Total(other)) {
		return other
	}
	return held
}

// withSpending never changes its argument, which a row that is being saved may share.
func withSpending(all []Spending, spent Spending) []Spending {
	at, found := slices.BinarySearchFunc(all, spent.Entry, func(s Spending, id peer.ID) int { return cmp.Compare(s.Entry, id) })
	switch {
	case spent.Count == record.Count{}:
		return all
	case !found:
		return slices.Insert(slices.Clone(all), at, spent)
	}
	all = slices.Clone(all)
	all[at].Count = all[at].Max(spent.Count)
	return all
}

// Equal reports whether a later copy of an account has nothing new.
func (a Account) Equal(o Account) bool {
	return a.Earned == o.Earned && a.Receipt == o.Receipt && a.Statement == o.Statement && slices.Equal(a.Elsewhere, o.Elsewhere) && a.Credit.equal(o.Credit)
}

// SpentElsewhere is how many credits the payer has spent at other entries.
func (a Account) SpentElsewhere() uint64 {
	var sum record.Count
	for _, spent := range a.Elsewhere {
		sum = sum.Plus(spent.Count)
	}
	return sum.Amount
}

// RecallAccount merges a copy of an account that a payee kept: this peer in an earlier run, or another entry.
func (b *Book) RecallAccount(payee peer.ID, kept Account) error {
	a, err := b.account(kept.Payer)
	if err != nil {
		return err
	}
	self, ours := b.config.Signer.Statement.Peer, kept
	if payee != self {
		ours = Account{Payer: kept.Payer, Credit: kept.Credit}
		for _, spent := range append(slices.Clone(kept.Elsewhere), Spending{payee, kept.Earned}) {
			if spent.Entry == self {
				ours.Earned = spent.Count
			} else {
				ours.Elsewhere = append(ours.Elsewhere, spent)
			}
		}
	}
	before := a.Account
	a.Account = before.merged(ours)
	if !a.Equal(before) {
		b.changedAccounts[a.Payer] = true
		b.noteCredit(a)
	}
	return nil
}

// RecallRecord takes back what a verified public record shows that this peer signed, earned or did itself.
func (b *Book) RecallRecord(r *record.Record) error {
	if r.Receipt == nil {
		return nil
	}
	self := &b.config.Signer.Statement
	payer := r.Entry.Peer == self.Peer && r.Entry.Address == self.Address
	payee := r.Holder.Peer == self.Peer && r.Holder.Address == self.Address
	switch total := record.Total(r.Receipt); {
	case payer && payee && !b.meta.OwnWork.Covers(total):
		b.meta.OwnWork, b.metaChanged = b.meta.OwnWork.Max(total), true
	case payer && !payee:
		d := b.debt(r.Holder.Peer)
		if d.Statement = cmp.Or(d.Statement, r.Holder); d.Statement.Address == r.Holder.Address {
			b.adopt(d, r.Receipt)
		}
	case payee && !payer:
		if held := b.Account(r.Entry.Peer).Receipt; held != nil && held.Payout == self.Payout && r.Receipt.Payout != self.Payout {
			return nil // It would send all the earnings to an earlier address.
		}
		return b.RecallAccount(self.Peer, Account{Payer: r.Entry.Peer, Statement: &r.Entry, Receipt: r.Receipt})
	}
	return nil
}
