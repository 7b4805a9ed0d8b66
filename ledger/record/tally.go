package record

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Contribution is one peer's work, summed over the entries that vouch for it.
type Contribution struct {
	Peer         peer.ID   `json:"peer"`
	Operator     string    `json:"operator,omitempty"` // for whoever knows it to fill in, since no record does
	Tokens       uint64    `json:"tokens"`
	Amount       uint64    `json:"amount"`        // in credits
	SelfReported bool      `json:"self_reported"` // an entry's own work, on its word alone
	Flags        []Finding `json:"flags,omitempty"`
	// Trained is its accepted pretraining. The pay for that is in Tokens and Amount.
	Trained Trained `json:"trained,omitzero"`
}

// Finding is a standing flag: an entry's audits have isolated the peer.
type Finding struct {
	Entry  peer.ID `json:"entry"`
	Reason string  `json:"reason"`
	Time   uint64  `json:"time"` // Unix seconds
}

// Tally sums a board's records by peer, largest first. What a peer says of itself has a row of its own.
func Tally(records []*Record) []Contribution {
	type rowKey struct {
		peer peer.ID
		self bool
	}
	rows, index := []Contribution{}, map[rowKey]int{}
	row := func(key rowKey) *Contribution {
		if _, ok := index[key]; !ok {
			index[key] = len(rows)
			rows = append(rows, Contribution{Peer: key.peer, SelfReported: key.self})
		}
		return &rows[index[key]]
	}
	isEntry := map[peer.ID]bool{}
	for _, r := range records {
		isEntry[r.Entry.Peer] = true
	}
	for _, r := range records {
		switch {
		case r.Receipt != nil:
			c := row(rowKey{r.Holder.Peer, r.Holder.Peer == r.Entry.Peer})
			sum := Total(r.Receipt).Plus(Count{Amount: c.Amount, Tokens: c.Tokens})
			c.Amount, c.Tokens = sum.Amount, sum.Tokens
		case r.Training != nil:
			c := row(rowKey{r.Training.Holder, isEntry[r.Training.Holder]})
			c.Trained = c.Trained.Plus(r.Training.Trained)
		case r.Flag.Reason != "":
			c := row(rowKey{peer: r.Flag.Holder})
			c.Flags = append(c.Flags, Finding{Entry: r.Entry.Peer, Reason: r.Flag.Reason, Time: r.Flag.Time})
		}
	}
	slices.SortStableFunc(rows, func(x, y Contribution) int {
		return cmp.Or(cmp.Compare(y.Amount, x.Amount), cmp.Compare(y.Tokens, x.Tokens), cmp.Compare(x.Peer, y.Peer))
	})
	return rows
}
