package chain

import (
	"context"
	"crypto/ecdsa"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/ledger/record"
)

const (
	shortestPeriod = 100 * time.Millisecond
	longestPeriod  = 15 * time.Second
)

// Watcher is a payee's view of its payers' channels.
type Watcher struct {
	contract *Contract
	key      *ecdsa.PrivateKey

	mu       sync.Mutex
	readings map[peer.ID]reading
}

type reading struct {
	State
	at         time.Time
	redeemedAt time.Time
}

// NewWatcher takes over a contract. key is the payee's ledger key, which pays for gas.
func NewWatcher(c *Contract, key *ecdsa.PrivateKey) *Watcher {
	return &Watcher{contract: c, key: key, readings: map[peer.ID]reading{}}
}

// Close closes the contract.
func (w *Watcher) Close() { w.contract.Close() }

// Period is how often to call Guard for each payer.
func (w *Watcher) Period() time.Duration {
	return min(max(w.contract.Delay/32, shortestPeriod), longestPeriod)
}

// Credit returns a payer's locked deposit, from memory. It is zero during a withdrawal,
// and when the reading is so old that one could be well under way.
func (w *Watcher) Credit(now time.Time, payer peer.ID) uint64 {
	r := w.reading(payer)
	if r.UnlockAt != 0 || now.Sub(r.at) > w.contract.Delay/2 {
		return 0
	}
	return r.Funded
}

// AtStake reports whether a receipt may have something left to pay.
func (w *Watcher) AtStake(payer peer.ID, r *record.Receipt) bool {
	return record.Total(r).Amount > w.reading(payer).Paid
}

// Refresh reads a payer's channel, unless that was done a moment ago.
func (w *Watcher) Refresh(ctx context.Context, now time.Time, payer peer.ID, ch Channel) error {
	if now.Sub(w.reading(payer).at) < min(w.Period()/2, time.Second) {
		return nil
	}
	state, err := w.contract.State(ctx, ch)
	if err == nil {
		w.update(payer, func(r *reading) { r.State, r.at = state, now })
	}
	return err
}

// Guard refreshes a channel, and redeems the receipt if the payer has started a withdrawal. It returns the credits paid.
func (w *Watcher) Guard(ctx context.Context, now time.Time, payer peer.ID, ch Channel, receipt *record.Receipt) (uint64, error) {
	if err := w.Refresh(ctx, now, payer, ch); err != nil {
		return 0, err
	}
	r := w.reading(payer)
	// The pause stops a payer from burning our gas with a trickle of tiny receipts.
	if r.UnlockAt == 0 || r.Due(receipt) == 0 || now.Sub(r.redeemedAt) < w.contract.Delay/4 {
		return 0, nil
	}
	if err := w.contract.Redeem(ctx, w.key, receipt); err != nil {
		return 0, err
	}
	w.update(payer, func(r *reading) { r.redeemedAt = now })
	return r.Due(receipt), nil
}

func (w *Watcher) reading(payer peer.ID) reading {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.readings[payer]
}

func (w *Watcher) update(payer peer.ID, change func(*reading)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.readings[payer]
	change(&r)
	w.readings[payer] = r
}
