package web

import (
	"cmp"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
	"github.com/gimbal/gimbal/ledger/record"
)

// The page lists the largest contributions, and `peernode ledger` all of them.
const maxContributions = 100

// accounts is in credits, as strings, since they can pass the integers that JavaScript holds.
type accounts struct {
	Contributions []contribution `json:"contributions"`
	Omitted       int            `json:"omitted"`
	Balance       *balance       `json:"balance,omitempty"`
}

type contribution struct {
	Peer         string   `json:"peer"`
	Name         string   `json:"name"`
	Tokens       uint64   `json:"tokens,string"`
	Credits      uint64   `json:"credits,string"`
	SelfReported bool     `json:"self_reported"`
	Flags        []string `json:"flags,omitempty"`
}

type balance struct {
	Earned     uint64  `json:"earned,string"`
	Spent      uint64  `json:"spent,string"`
	CreditLeft *uint64 `json:"credit_left,string,omitempty"`
	TokensLeft *uint64 `json:"tokens_left,string,omitempty"`
}

func listContributions(all []record.Contribution, names map[string]string) accounts {
	a := accounts{Contributions: []contribution{}, Omitted: max(len(all)-maxContributions, 0)}
	for _, c := range all[:len(all)-a.Omitted] {
		id := c.Peer.String()
		row := contribution{Peer: id, Name: cmp.Or(names[id], nameOf("", id)), Tokens: c.Tokens, Credits: c.Amount, SelfReported: c.SelfReported}
		for _, flag := range c.Flags {
			row.Flags = append(row.Flags, printable.Line(flag.Reason))
		}
		a.Contributions = append(a.Contributions, row)
	}
	return a
}

func ownAccounts(dir folder.Dir, report ledger.Report) (accounts, error) {
	self, err := dir.Membership()
	if err != nil {
		return accounts{}, err
	}
	names := map[string]string{}
	for id, operator := range census.ReadNames(dir, self.Manifest) {
		names[id] = nameOf(operator, id)
	}
	a, b := listContributions(report.Contributions, names), report.Balance
	b.AddSpending(dir, self, revisions.InForce(dir, self.Manifest).Prices.Token)
	a.Balance = &balance{Earned: b.Earned, Spent: b.Spent, CreditLeft: b.CreditLeft, TokensLeft: b.TokensLeft}
	return a, nil
}
