package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
)

func writeLedgerTables(w io.Writer, v ledgerView) error {
	rows := []string{
		fmt.Sprintf("Model\t%s (%s)", printable.Line(v.name), v.Model),
		fmt.Sprintf("Peer\t%s (%s)", v.Peer, v.Role),
		fmt.Sprintf("Balance\tearned %d, spent %d credits", v.Balance.Earned, v.Balance.Spent),
	}
	if b := v.Balance; b.TokensLeft != nil {
		rows = append(rows, fmt.Sprintf("To spend\t%d credits (%d tokens), with `peernode chat` and this --dir", *b.CreditLeft, *b.TokensLeft))
	}
	if v.Chain != nil {
		rows = append(rows,
			fmt.Sprintf("Chain\t%d, contract %s", v.Chain.ID, printable.Line(v.Chain.Contract)),
			fmt.Sprintf("Ledger key\t%s (pays for gas)", v.Address))
		if v.Role != ledger.Client {
			rows = append(rows, "Payout\t"+v.Payout)
		}
	}
	rows = append(rows, contributionRows(v.Contributions)...)
	rows = slices.Concat(rows, shareRows(v.Training), founderRows(v.Founders))
	rows = append(rows, balanceRows("PAYER", v.Balance.Payers)...)
	return writeLedgerRows(w, append(rows, balanceRows("PAYEE", v.Balance.Payees)...))
}

func writeVerifiedLedger(w io.Writer, e ledger.Export) error {
	rows := []string{"Verified\tevery signature holds", "Model\t" + e.Model, "Publisher\t" + e.Publisher}
	return writeLedgerRows(w, slices.Concat(rows, contributionRows(e.Contributions), shareRows(record.Shares(e.Contributions))))
}

func contributionRows(contributions []ledger.Contribution) []string {
	if len(contributions) == 0 {
		return []string{"", "No contributions yet."}
	}
	rows := []string{"", "OPERATOR\tCONTRIBUTOR\tTOKENS\tCREDITS\tNOTE"}
	for _, c := range contributions {
		var notes []string
		if c.SelfReported {
			notes = append(notes, "entry, self-reported")
		}
		for _, flag := range c.Flags {
			notes = append(notes, fmt.Sprintf("isolated by %s: %s", flag.Entry, printable.Line(flag.Reason)))
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%d\t%s", cmp.Or(c.Operator, "-"), c.Peer, c.Tokens, c.Amount, strings.Join(notes, "; ")))
	}
	return rows
}

func balanceRows(party string, lines []ledger.Line) []string {
	if len(lines) == 0 {
		return nil
	}
	rows, limit := []string{"", "OPERATOR\t" + party + "\tTOKENS\tCREDITS\tUNSIGNED TOKENS\t"}, ""
	for _, l := range lines {
		left := ""
		if l.CreditLeft != nil {
			left, limit = strconv.FormatUint(*l.CreditLeft, 10), "CREDIT LEFT"
			if l.TokensLeft != nil {
				left += fmt.Sprintf(" (%d tokens)", *l.TokensLeft)
			}
		} else if l.Elsewhere > 0 {
			left, limit = strconv.FormatUint(l.Elsewhere, 10), "SPENT AT OTHER ENTRIES"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%s", cmp.Or(l.Operator, "-"), l.Peer, l.Tokens, l.Amount, l.Unsigned, left))
	}
	rows[1] += limit
	return rows
}

func writeLedgerRows(w io.Writer, rows []string) error {
	table := console.NewTable(w)
	if _, err := io.WriteString(table, strings.Join(rows, "\n")+"\n"); err != nil {
		return err
	}
	return table.Flush()
}

// shareRows is a table of who trained the model, or nothing if nobody has.
func shareRows(shares []record.Share) []string {
	if len(shares) == 0 {
		return nil
	}
	rows := []string{"", "OPERATOR\tHOLDERS\tTOKENS TRAINED\tSHARE OF TRAINING"}
	for _, s := range shares {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%.1f%%", cmp.Or(s.Operator, "- ("+p2p.Short(s.Peers[0])+")"), len(s.Peers), s.Tokens, 100*s.Share))
	}
	return rows
}
