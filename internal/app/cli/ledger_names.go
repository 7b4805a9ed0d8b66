package cli

import (
	"cmp"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
	"github.com/gimbal/gimbal/ledger/record"
)

// annotate adds what a ledger does not know itself: names, and what is left to spend.
func (v *ledgerView) annotate(dir folder.Dir, self folder.Membership, tokenPrice uint64) {
	v.Balance.AddSpending(dir, self, tokenPrice)
	names := census.ReadNames(dir, self.Manifest)
	names[self.ID.String()], v.Operator = self.Operator, self.Operator
	for i, c := range v.Contributions {
		v.Contributions[i].Operator = names[c.Peer.String()]
	}
	v.Training, v.Founders = record.Shares(v.Contributions), approvals.Founders(dir, self.Manifest)
	for _, lines := range [][]ledger.Line{v.Balance.Payers, v.Balance.Payees} {
		for i, line := range lines {
			lines[i].Operator = names[cmp.Or(line.Earner, line.Peer).String()]
		}
	}
}
