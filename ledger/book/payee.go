package book

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// Reasons for refusing service or a receipt.
var (
	ErrNoCredit      = errors.New("out of credit")
	ErrUnpaid        = errors.New("unpaid past the window")
	errLowered       = errors.New("the receipt raises one total and lowers the other")
	errKeyChanged    = errors.New("the ledger key is not the one used before: restore ledger/key in the data folder, or join with a new folder")
	errTooManyPayers = fmt.Errorf("this peer already keeps accounts for %d payers: use another", maxPayers)
)

// Unlimited is the credit of a payer that has no limit.
const Unlimited = math.MaxUint64

// maxPayers bounds the accounts in one book.
const maxPayers = 100_000

// marksPerGrace sets how finely the age of unpaid work is tracked.
const marksPerGrace = 8

// Account is a payee's stored row about one payer.
type Account struct {
	Payer     peer.ID           `json:"payer"`
	Statement *record.Statement `json:"statement,omitempty"`
	Earned    record.Count      `json:"earned"` // by our own count
	Price     uint64            `json:"price"`  // the highest charged for a token
	Receipt   *record.Receipt   `json:"receipt,omitempty"`
	// Elsewhere is what a client has spent at other entries, in the order of their IDs.
	Elsewhere []Spending `json:"elsewhere,omitempty"`
	Credit    Credit     `json:"credit,omitzero"`
}

type account struct {
	Account
	due         record.Count // the part of Earned that is older than the grace
	marks       []mark       // the rest, oldest first
	savedTokens uint64
	sharing     bool // it is among its pool's sharers
}

// A mark is the level that Earned had reached by some time.
type mark struct {
	by     time.Time
	earned record.Count
}

// Account returns the row about a payer.
func (b *Book) Account(payer peer.ID) Account {
	if a, ok := b.accounts[payer]; ok {
		return a.Account
	}
	return Account{Payer: payer}
}

func (b *Book) account(payer peer.ID) (*account, error) {
	if _, ok := b.accounts[payer]; !ok {
		if len(b.accounts) >= maxPayers {
			return nil, errTooManyPayers
		}
		b.accounts[payer] = &account{Account: Account{Payer: payer}}
	}
	return b.accounts[payer], nil
}

// Admit reports whether Earn would succeed. credit is the most that the payer may spend here, in all.
func (b *Book) Admit(now time.Time, payer peer.ID, tokens, price, credit uint64) error {
	a, err := b.account(payer)
	if err != nil {
		return err
	}
	cost := record.Priced(tokens, price)
	after := a.Earned.Plus(cost)
	if after.Amount > credit {
		left := minus(credit, a.Earned.Amount)
		return fmt.Errorf("%w: this needs %d, and %d of %d are left, which buy %d tokens", ErrNoCredit, cost.Amount, left, credit, left/max(price, 1))
	}
	for len(a.marks) > 0 && now.Sub(a.marks[0].by) >= b.config.Grace {
		a.due, a.marks = a.marks[0].earned, a.marks[1:]
	}
	paid, top := record.Total(a.Receipt), max(price, a.Price)
	if late := a.due.Minus(paid); !record.Priced(b.config.Slack, top).Covers(late) {
		return fmt.Errorf("%w: %d tokens (%d credits) were not signed for within %s; service resumes with a receipt",
			ErrUnpaid, late.Tokens, late.Amount, b.config.Grace)
	}
	if unpaid := after.Minus(paid); !record.Priced(b.config.Window, top).Covers(unpaid) {
		return fmt.Errorf("%w: this would leave %d tokens (%d credits) not signed for, and the limit is %d tokens",
			ErrUnpaid, unpaid.Tokens, unpaid.Amount, b.config.Window)
	}
	return nil
}

// Earn counts work that is about to be done, or refuses it and counts nothing.
func (b *Book) Earn(now time.Time, payer peer.ID, tokens, price, credit uint64) error {
	if err := b.Admit(now, payer, tokens, price, credit); err != nil {
		return err
	}
	a := b.accounts[payer]
	b.charge(a, record.Priced(tokens, price))
	a.Price = max(a.Price, price)
	if len(a.marks) == 0 || now.After(a.marks[len(a.marks)-1].by) {
		a.marks = append(a.marks, mark{by: now.Add(b.config.Grace / marksPerGrace)})
	}
	a.marks[len(a.marks)-1].earned = a.Earned
	b.changedAccounts[payer] = true
	b.urgent = b.urgent || a.Earned.Tokens-a.savedTokens >= b.urgentTokens()
	return nil
}

// Accept takes a payer's request. A receipt that is no higher than the one held is success, and changes nothing.
// The reply lacks only its Credit.
func (b *Book) Accept(checked CheckedRequest) (Reply, error) {
	request, self := checked.request, b.config.Signer.Statement
	a, err := b.account(request.Payer.Peer)
	if err != nil {
		return Reply{}, err
	}
	if a.Statement == nil {
		a.Statement, b.changedAccounts[a.Payer] = &request.Payer, true
	} else if a.Statement.Address != request.Payer.Address {
		return Reply{}, errKeyChanged
	}
	// A receipt for another payout address is left: the reply shows the payer which to use.
	if r := request.Receipt; r != nil && r.Payout == self.Payout {
		held, offered := record.Total(a.Receipt), record.Total(r)
		switch {
		case offered == held && a.Receipt != nil && a.Receipt.Payout == r.Payout:
		case offered.Covers(held):
			// A receipt above our count shows work that we have forgotten, and that credit is spent all the same.
			if !a.Earned.Covers(offered) {
				b.noteCredit(a)
			}
			a.Receipt, a.Earned, b.changedAccounts[a.Payer] = r, a.Earned.Max(offered), true
		case !held.Covers(offered):
			return Reply{}, errLowered
		}
	}
	return Reply{Payee: self, Bill: a.Earned, Held: a.Receipt, Surcharged: a.Credit.surcharged()}, nil
}
