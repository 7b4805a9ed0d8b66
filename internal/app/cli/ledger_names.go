package cli

import (
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
)

// annotate adds what a ledger does not know itself: names, what credit buys, and what a holder has spent as a client.
func (v *ledgerView) annotate(dir folder.Dir, self folder.Membership, tokenPrice uint64) {
	names := census.ReadNames(dir, self.Manifest)
	names[self.ID.String()], v.Operator = self.Operator, self.Operator
	for i, c := range v.Contributions {
		v.Contributions[i].Operator = names[c.Peer.String()]
	}
	balance := &v.Balance
	if self.MaySpend() == nil {
		spender, _ := ledger.ReadSnapshot(string(dir.Spender())) // It has none until it first spends.
		spending := spender.Report().Balance
		balance.Spent, balance.Payees = spending.Spent, spending.Payees
		if v.Chain == nil {
			left := balance.Earned - min(balance.Earned, balance.Spent)
			if len(balance.Payees) == 1 && balance.Payees[0].CreditLeft != nil { // That includes top-ups.
				left = max(left, *balance.Payees[0].CreditLeft)
			}
			v.CreditLeft, v.TokensLeft = &left, ledger.Tokens(&left, tokenPrice)
		}
	}
	for _, lines := range [][]ledger.Line{balance.Payers, balance.Payees} {
		for i, line := range lines {
			if lines[i].Operator = names[line.Peer.String()]; !self.IsEntry() {
				lines[i].TokensLeft = ledger.Tokens(line.CreditLeft, tokenPrice)
			}
		}
	}
}
