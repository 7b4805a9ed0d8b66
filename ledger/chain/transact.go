package chain

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

const (
	mineTimeout = 5 * time.Minute
	// A transaction is stuck when so many blocks, and the node's patience, have passed without it.
	stuckBlocks     = 3
	longestPatience = 10 * time.Second
)

// An order is a transaction with no nonce or price yet.
type order struct {
	doing string
	key   *ecdsa.PrivateKey
	// ledgerKey says that nothing but Gimbal sends from the key, so that whatever is stuck there may be replaced.
	ledgerKey bool
	to        *common.Address // nil to deploy
	data      []byte
	value     *big.Int // nil for none
	budget    *big.Int // the most wei for gas, unless nil
}

// A sending gets one order into a block. A key has only one transaction waiting, at the nonce that the chain expects next.
// So nothing queues behind a stuck one, no order is mined twice, and a restart needs no record of what was sent.
type sending struct {
	node
	order
	from       common.Address
	nonce, gas uint64

	price    *big.Int      // of the last offer; nil before the first
	offers   []common.Hash // any of which may be mined
	accepted bool          // the node may hold one of them
}

// transact sends a transaction and waits until it is in a block, replacing it by a dearer one whenever it is stuck.
func (n node) transact(ctx context.Context, o order) (*types.Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, mineTimeout)
	defer cancel()
	o.value = cmp.Or(o.value, new(big.Int))
	s := &sending{node: n, order: o, from: crypto.PubkeyToAddress(o.key.PublicKey)}
	receipt, err := s.run(ctx)
	switch doing := fmt.Sprintf("%s from %s", o.doing, s.from); {
	case err != nil && s.accepted:
		return nil, explain(fmt.Sprintf("%s: its transaction with nonce %d was sent and may yet be mined, so check before trying again", doing, s.nonce), err)
	case err != nil:
		return nil, explain(doing, err)
	}
	if err := checkStatus(receipt); err != nil {
		return nil, explain(o.doing, err)
	}
	return receipt, nil
}

func (s *sending) run(ctx context.Context) (*types.Receipt, error) {
	if err := s.awaitTurn(ctx); err != nil {
		return nil, err
	}
	if err := s.estimate(ctx); err != nil {
		return nil, err
	}
	for {
		refusal := s.bid(ctx)
		if refusal != nil && !s.accepted {
			return nil, refusal
		}
		// Even after a refusal, which is what the node gives if an earlier offer has just been mined.
		switch used, err := s.await(ctx, s.nonceIsUsed); {
		case err != nil:
			return nil, err
		case used:
			return s.findReceipt(ctx)
		case refusal != nil:
			return nil, refusal
		}
	}
}

// awaitTurn chooses the nonce, once the key's earlier transaction is mined or, for a ledger key, stuck.
func (s *sending) awaitTurn(ctx context.Context) (err error) {
	for {
		if s.nonce, err = s.client.NonceAt(ctx, s.from, nil); err != nil {
			return err
		}
		if pending, err := s.client.PendingNonceAt(ctx, s.from); err != nil || pending <= s.nonce {
			return err
		}
		for used := false; !used; {
			if used, err = s.await(ctx, s.nonceIsUsed); err != nil {
				return fmt.Errorf("nothing was sent, because its earlier transaction with nonce %d is still not mined (%w); wait for that, or speed it up with a wallet", s.nonce, err)
			}
			if !used && s.ledgerKey {
				return nil
			}
		}
	}
}

func (s *sending) estimate(ctx context.Context) error {
	// Nodes word an empty account's failure in many ways, none of them clear.
	if balance, err := s.client.BalanceAt(ctx, s.from, nil); err == nil && balance.Sign() == 0 {
		return errors.New("it has no coin for gas; send it a little")
	}
	gas, err := s.client.EstimateGas(ctx, ethereum.CallMsg{From: s.from, To: s.to, Value: s.value, Data: s.data})
	s.gas = gas + gas/8 // On a rollup the gas moves with the parent chain's fees.
	return err
}

func (s *sending) nonceIsUsed(ctx context.Context) bool {
	next, err := s.client.NonceAt(ctx, s.from, nil)
	return err == nil && next > s.nonce
}

// findReceipt allows for a node whose receipts come a little after its state.
func (s *sending) findReceipt(ctx context.Context) (receipt *types.Receipt, err error) {
	found, err := s.await(ctx, func(ctx context.Context) bool {
		return slices.ContainsFunc(s.offers, func(offer common.Hash) bool {
			receipt = s.receipt(ctx, offer)
			return receipt != nil
		})
	})
	if err == nil && !found {
		err = errors.New("the nonce is used, it seems by another transaction")
	}
	return receipt, err
}

// await reports whether something happened before a transaction would count as stuck. It outlasts the node's errors.
func (n node) await(ctx context.Context, happened func(context.Context) bool) (bool, error) {
	began, lastChance := time.Now(), uint64(0)
	for pause := newPolling(); ; {
		block, err := n.client.BlockNumber(ctx)
		if happened(ctx) {
			return true, nil
		}
		if err == nil {
			if lastChance = cmp.Or(lastChance, block+stuckBlocks); block >= lastChance && time.Since(began) >= n.patience {
				return false, nil
			}
		}
		if !backoff.Sleep(ctx, pause.Next(), nil) {
			return false, ctx.Err()
		}
	}
}
