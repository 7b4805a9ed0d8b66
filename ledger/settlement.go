package ledger

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

// Settlement acts on the chain for a data folder. It works from the snapshot, so the peer may be running.
type Settlement struct {
	contract *chain.Contract
	model    string
	self     peer.ID
	key      *ecdsa.PrivateKey
	snapshot Snapshot
}

// OpenSettlement connects to the folder's contract through the node at rpc.
func OpenSettlement(ctx context.Context, dir, rpc string) (*Settlement, error) {
	self, err := folder.Dir(dir).Membership()
	if err != nil {
		return nil, err
	}
	if self.Manifest.Chain == nil {
		return nil, errors.New("this model has no chain, and a client's credit comes with its invite; `publish --chain-id --contract` sets one")
	}
	network, err := networkOf(self.Manifest)
	if err != nil {
		return nil, err
	}
	s := &Settlement{model: network.Model, self: self.ID}
	if s.key, err = store.Key(dir); err != nil {
		return nil, err
	}
	if s.snapshot, err = ReadSnapshot(dir); err != nil {
		return nil, err
	}
	if s.contract, err = chain.Open(ctx, rpc, network.Domain); err != nil {
		return nil, err
	}
	return s, nil
}

// Close hangs up.
func (s *Settlement) Close() { s.contract.Close() }

// Payees lists the payees that this peer has met, and so has a signed statement from.
func (s *Settlement) Payees() (payees []peer.ID) {
	for _, d := range s.snapshot.Debts {
		if d.Statement != nil {
			payees = append(payees, d.Payee)
		}
	}
	return payees
}

// Payers lists the payers whose receipts this peer holds.
func (s *Settlement) Payers() (payers []peer.ID) {
	for _, a := range s.snapshot.Accounts {
		if a.Receipt != nil {
			payers = append(payers, a.Payer)
		}
	}
	return payers
}

func (s *Settlement) channelTo(ctx context.Context, payee peer.ID) (chain.Channel, chain.State, error) {
	i := slices.IndexFunc(s.snapshot.Debts, func(d book.Debt) bool { return d.Payee == payee && d.Statement != nil })
	if i < 0 {
		return chain.Channel{}, chain.State{}, fmt.Errorf("%s is not a payee that this peer has met; `peernode ledger` lists those", payee)
	}
	ch := chain.Channel{
		Pair:  record.Pair(s.model, s.self, payee),
		Payer: crypto.PubkeyToAddress(s.key.PublicKey), Payee: s.snapshot.Debts[i].Statement.Address,
	}
	state, err := s.contract.State(ctx, ch)
	return ch, state, err
}

// Deposit locks credits for a payee, paid by the funder's key, or by the ledger key if that is nil.
// They count once the transaction that it returns is confirmed.
func (s *Settlement) Deposit(ctx context.Context, funder *ecdsa.PrivateKey, payee peer.ID, credits uint64) (common.Hash, error) {
	ch, state, err := s.channelTo(ctx, payee)
	if err != nil {
		return common.Hash{}, err
	}
	if state.UnlockAt != 0 {
		return common.Hash{}, fmt.Errorf("a withdrawal from %s is under way, so a deposit would give no credit; finish it with `peernode ledger withdraw`", payee)
	}
	return s.contract.Deposit(ctx, cmp.Or(funder, s.key), ch, credits)
}

// Confirm waits until payees count a deposit.
func (s *Settlement) Confirm(ctx context.Context, deposit common.Hash) error {
	return s.contract.Confirm(ctx, deposit)
}

// Redeem cashes a payer's newest receipt, and returns the credits paid and where they went.
// It sends no transaction if nothing is due.
func (s *Settlement) Redeem(ctx context.Context, payer peer.ID) (uint64, common.Address, error) {
	i := slices.IndexFunc(s.snapshot.Accounts, func(a book.Account) bool { return a.Payer == payer && a.Receipt != nil })
	if i < 0 {
		return 0, common.Address{}, fmt.Errorf("this peer holds no receipt from %s; `peernode ledger` lists its payers", payer)
	}
	receipt := s.snapshot.Accounts[i].Receipt
	state, err := s.contract.State(ctx, chain.ChannelOf(receipt))
	if err == nil && state.Due(receipt) > 0 {
		err = s.contract.Redeem(ctx, s.key, receipt)
	}
	return state.Due(receipt), receipt.Payout, err
}

// Withdrawal is how far a withdrawal has got.
type Withdrawal struct {
	// Credits is what was in the channel, redeemed receipts aside.
	Credits uint64
	// LockedUntil is zero once the credits have been sent, or if there were none.
	LockedUntil time.Time
}

// Withdraw takes the next step: it starts the delay, waits for it, or sends what is left to an address.
func (s *Settlement) Withdraw(ctx context.Context, payee peer.ID, to common.Address) (Withdrawal, error) {
	ch, state, err := s.channelTo(ctx, payee)
	if err != nil || state.UnlockAt == 0 && state.Funded == state.Paid {
		return Withdrawal{}, err
	}
	if state.UnlockAt == 0 {
		if err := s.contract.StartWithdrawal(ctx, s.key, ch); err != nil {
			return Withdrawal{}, err
		}
	}
	now, err := s.contract.Time(ctx)
	if err != nil {
		return Withdrawal{}, err
	}
	if state, err = s.contract.State(ctx, ch); err != nil {
		return Withdrawal{}, err
	}
	left := state.Funded - state.Paid
	if now < state.UnlockAt {
		return Withdrawal{Credits: left, LockedUntil: time.Unix(int64(state.UnlockAt), 0)}, nil
	}
	return Withdrawal{Credits: left}, s.contract.Withdraw(ctx, s.key, ch, to)
}
