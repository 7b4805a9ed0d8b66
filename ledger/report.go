package ledger

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// Report is who contributed what, and this peer's own balance.
type Report struct {
	Contributions []record.Contribution `json:"contributions"`
	Balance       Balance               `json:"balance"`
}

// Balance sums this peer's signed receipts, in credits.
type Balance struct {
	Earned uint64 `json:"earned"`
	Spent  uint64 `json:"spent"`
	// CreditLeft is what a client or a holder may still spend, and TokensLeft what that buys. AddSpending sets them, where they are known.
	CreditLeft *uint64 `json:"credit_left,omitempty"`
	TokensLeft *uint64 `json:"tokens_left,omitempty"`
	Payers     []Line  `json:"payers"`
	Payees     []Line  `json:"payees"`
}

// Line is the standing of one pair that this peer is part of.
type Line struct {
	Peer peer.ID `json:"peer"`
	// Operator and TokensLeft, which is what CreditLeft buys, are for whoever knows names and prices to fill in.
	Operator   string  `json:"operator,omitempty"`
	TokensLeft *uint64 `json:"tokens_left,omitempty"`
	Tokens     uint64  `json:"tokens"` // signed for
	Amount     uint64  `json:"amount"`
	// Unsigned is how many more tokens the payee has counted.
	Unsigned uint64 `json:"unsigned_tokens"`
	// Elsewhere is the credits that a client has spent at other entries, lost ones included.
	Elsewhere uint64 `json:"spent_elsewhere,omitempty"`
	// Earner is the holder whose earnings a client spends.
	Earner peer.ID `json:"earner,omitempty"`
	// CreditLeft is what we may still spend with a payee, if it sets a limit.
	CreditLeft *uint64 `json:"credit_left,omitempty"`
}

func newLine(id peer.ID, receipt *record.Receipt, counted record.Count) Line {
	signed := record.Total(receipt)
	return Line{Peer: id, Tokens: signed.Tokens, Amount: signed.Amount, Unsigned: counted.Minus(signed).Tokens}
}

// Totals is what this peer has served, earned and spent.
func (s *Service) Totals() book.Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.book.Totals()
}

// Report sums the snapshot.
func (s Snapshot) Report() Report {
	balance := Balance{Payers: []Line{}, Payees: []Line{}}
	var earned, spent record.Count
	for _, a := range s.Accounts {
		if a.Statement == nil && a.Spent() == (record.Count{}) { // It only holds credit.
			continue
		}
		earned = earned.Plus(record.Total(a.Receipt))
		line := newLine(a.Payer, a.Receipt, a.Earned)
		line.Elsewhere = a.SpentElsewhere()
		if share := a.Credit.Share; share.Cap == 0 {
			line.Earner = share.Pool
		}
		balance.Payers = append(balance.Payers, line)
	}
	for _, d := range s.Debts {
		spent = spent.Plus(record.Total(d.Receipt))
		line := newLine(d.Payee, d.Receipt, d.Bill.Max(d.Seen))
		if d.Statement != nil && d.Credit != book.Unlimited {
			line.CreditLeft = new(d.Credit - min(d.Credit, d.Bill.Amount))
		}
		balance.Payees = append(balance.Payees, line)
	}
	balance.Earned, balance.Spent = earned.Amount, spent.Amount
	return Report{Contributions: record.Tally(s.Records), Balance: balance}
}
