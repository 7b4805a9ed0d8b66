package chain

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

const (
	// confirmDepth confirms a block that the chain has not called safe yet, or never will. Nodes keep the state of 128.
	confirmDepth   = 64
	confirmTimeout = time.Hour
)

// A head is how far a node has followed its chain.
type head struct {
	latest, confirmed uint64 // block numbers
	time              time.Time
}

func (n node) latest(ctx context.Context) (*types.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	header, err := n.client.HeaderByNumber(ctx, nil)
	if err != nil {
		return nil, explain("reading the latest block", err)
	}
	return header, nil
}

func timeOf(h *types.Header) time.Time { return time.Unix(int64(min(h.Time, math.MaxInt64/2)), 0) }

func (n node) head(ctx context.Context) (head, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	latest, err := n.latest(ctx)
	if err != nil {
		return head{}, err
	}
	h := head{latest: latest.Number.Uint64(), time: timeOf(latest)}
	h.confirmed = max(h.latest, confirmDepth) - confirmDepth
	// Not every chain has a safe block, and doing without can only make the wait longer.
	if safe, err := n.client.HeaderByNumber(ctx, big.NewInt(int64(rpc.SafeBlockNumber))); err == nil {
		h.confirmed = min(max(h.confirmed, safe.Number.Uint64()), h.latest)
	}
	return h, nil
}

func checkLag(latest, now time.Time, most time.Duration) error {
	if lag := now.Sub(latest); lag > most {
		return fmt.Errorf("the node at --rpc is behind: its latest block is %s old, so it may be missing withdrawals; let it catch up or use another, and check this machine's clock",
			lag.Round(time.Second))
	}
	return nil
}

// Confirm waits until a mined transaction is confirmed. It follows one that a reorganisation moves to another block.
func (n node) Confirm(ctx context.Context, tx common.Hash) error {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	for pause := newPolling(); ; {
		// In this order, or the receipt could be from a block that was replaced before its number was confirmed.
		if h, err := n.head(ctx); err == nil {
			if receipt := n.receipt(ctx, tx); receipt != nil && receipt.BlockNumber.Uint64() <= h.confirmed {
				return checkStatus(receipt)
			}
		}
		if !backoff.Sleep(ctx, pause.Next(), nil) {
			return fmt.Errorf("transaction %s was mined and is not confirmed yet (%w); look it up before sending another", tx, ctx.Err())
		}
	}
}

func newPolling() *backoff.Backoff {
	return &backoff.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
}

// receipt returns nil unless the node shows the transaction in a block.
func (n node) receipt(ctx context.Context, tx common.Hash) *types.Receipt {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	receipt, err := n.client.TransactionReceipt(ctx, tx)
	if err != nil || receipt.BlockNumber == nil {
		return nil
	}
	return receipt
}

func checkStatus(receipt *types.Receipt) error {
	if receipt.Status != types.ReceiptStatusSuccessful {
		return fmt.Errorf("transaction %s reverted", receipt.TxHash)
	}
	return nil
}
