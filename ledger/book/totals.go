package book

import "github.com/gimbal/gimbal/ledger/record"

// Totals sums a book over its whole life.
type Totals struct {
	// Served is the tokens that this peer has counted for its payers.
	Served uint64
	// Earned and Spent are the credits in signed receipts.
	Earned, Spent uint64
}

// Totals copies no row, so it may be called often.
func (b *Book) Totals() Totals {
	var served, earned, spent record.Count
	for _, a := range b.accounts {
		served, earned = served.Plus(a.Earned), earned.Plus(record.Total(a.Receipt))
	}
	for _, d := range b.debts {
		spent = spent.Plus(record.Total(d.Receipt))
	}
	return Totals{Served: served.Tokens, Earned: earned.Amount, Spent: spent.Amount}
}
