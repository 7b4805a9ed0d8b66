package cli

import (
	"cmp"
	"fmt"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/ledger/record"
)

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
