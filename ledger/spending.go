package ledger

import (
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/ledger/record"
)

// AddSpending completes a folder's balance with what it may still spend as a client, in credits and in tokens.
// A holder's spending is in the ledger of the client's folder inside its own, and includes surcharges.
func (b *Balance) AddSpending(dir folder.Dir, self folder.Membership, tokenPrice uint64) {
	if self.IsEntry() {
		return
	}
	if self.MaySpend() == nil {
		spender, _ := ReadSnapshot(string(dir.Spender())) // It has none until it first spends.
		spending := spender.Report().Balance
		var surcharged record.Count
		for _, d := range spender.Debts { // Each entry tells of all of them.
			surcharged.Amount = max(surcharged.Amount, d.Surcharged)
		}
		if b.Spent, b.Payees = surcharged.Plus(record.Count{Amount: spending.Spent}).Amount, spending.Payees; self.Manifest.Chain == nil {
			b.CreditLeft = new(b.Earned - min(b.Earned, b.Spent))
		}
	}
	for i, line := range b.Payees {
		b.Payees[i].TokensLeft = Tokens(line.CreditLeft, tokenPrice)
		// Several entries may each have spoken at another time. A lone one's figure includes top-ups, and lacks later earnings.
		if len(b.Payees) == 1 && line.CreditLeft != nil && (b.CreditLeft == nil || *line.CreditLeft > *b.CreditLeft) {
			b.CreditLeft = line.CreditLeft
		}
	}
	b.TokensLeft = Tokens(b.CreditLeft, tokenPrice)
}
