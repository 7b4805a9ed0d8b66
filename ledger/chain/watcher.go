package chain

import (
	"context"
	"crypto/ecdsa"
	"math/big"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/params"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/ledger/record"
)

const (
	shortestPeriod = 100 * time.Millisecond
	longestPeriod  = 15 * time.Second
	// A payer can have its channel read out of turn this often, and waits at most so long for it.
	refreshPause   = 250 * time.Millisecond
	refreshTimeout = 3 * time.Second
	// A node this far behind is reported, long before service has to stop.
	warnLag = 10 * time.Minute
	// leastBudget is the wei that redeeming may cost even where the receipt pays less.
	leastBudget = params.Ether / 1000
)

// Watcher is a payee's view of its payers' channels.
type Watcher struct {
	contract *Contract
	key      *ecdsa.PrivateKey
	now      func() time.Time

	mu     sync.Mutex
	payers map[peer.ID]watched
}

// A View is the blocks at which channels are read.
type View struct {
	head
	Asked time.Time
}

type watched struct {
	view              View
	latest, confirmed State

	refreshed  time.Time     // when the last Refresh began
	refreshing chan struct{} // closed when it ends

	redeemedAt time.Time
	redeemedTo uint64 // the total that it paid up to
}

// NewWatcher takes over a contract. key is the payee's ledger key, which pays for gas.
func NewWatcher(c *Contract, key *ecdsa.PrivateKey, now func() time.Time) *Watcher {
	return &Watcher{contract: c, key: key, now: now, payers: map[peer.ID]watched{}}
}

// Close closes the contract.
func (w *Watcher) Close() { w.contract.Close() }

// Period is how often to read each payer's channel.
func (w *Watcher) Period() time.Duration {
	return min(max(w.contract.Delay/32, shortestPeriod), longestPeriod)
}

// Deposit is what a payer has locked.
type Deposit struct {
	// Credit is confirmed, and is zero during a withdrawal.
	Credit      uint64
	Unconfirmed uint64
	// Unknown says that there is no reading, or one so old that a withdrawal could be well under way.
	Unknown bool
}

// Deposit answers from memory. What adds to a deposit must be confirmed, and what takes from it counts at once.
func (w *Watcher) Deposit(payer peer.ID) (d Deposit) {
	p, now := w.get(payer), w.now()
	if max(now.Sub(p.view.Asked), now.Sub(p.view.time)) > w.contract.maxAge() {
		return Deposit{Unknown: true}
	}
	if p.latest.UnlockAt != 0 {
		return Deposit{}
	}
	if p.confirmed.UnlockAt == 0 {
		d.Credit = min(p.latest.Funded, p.confirmed.Funded)
	}
	d.Unconfirmed = p.latest.Funded - max(d.Credit, min(p.latest.Paid, p.latest.Funded))
	return d
}

// AtStake reports whether a receipt may have something left to pay, if only after a reorganisation.
func (w *Watcher) AtStake(payer peer.ID, r *record.Receipt) bool {
	return record.Total(r).Amount > w.get(payer).confirmed.Paid
}

// Look asks the node where the chain stands.
func (w *Watcher) Look(ctx context.Context) (View, error) {
	asked := w.now()
	h, err := w.contract.head(ctx)
	return View{h, asked}, err
}

// Behind returns an error if the node's operator should look at it.
func (w *Watcher) Behind(v View) error {
	return checkLag(v.time, v.Asked, min(warnLag, w.contract.maxAge()))
}

// Read reads a payer's channel, unless a later view has shown it.
func (w *Watcher) Read(ctx context.Context, v View, payer peer.ID, ch Channel) error {
	latest, err := w.contract.stateAt(ctx, ch, new(big.Int).SetUint64(v.latest))
	if err != nil {
		return err
	}
	confirmed := latest
	// A channel that is as it was a moment ago needs no second call.
	last := w.get(payer)
	unchanged := latest == last.latest && latest == last.confirmed && v.time.Sub(last.view.time) < w.contract.maxAge()
	if v.confirmed < v.latest && !unchanged {
		if confirmed, err = w.contract.stateAt(ctx, ch, new(big.Int).SetUint64(v.confirmed)); err != nil {
			return err
		}
	}
	w.update(payer, func(p *watched) {
		if !v.Asked.Before(p.view.Asked) {
			p.view, p.latest, p.confirmed = v, latest, confirmed
		}
	})
	return nil
}

// Refresh reads a payer's channel as it is after the call began. Calls at the same time share a reading,
// and only the one that makes it hears of a failure.
func (w *Watcher) Refresh(ctx context.Context, payer peer.ID, ch Channel) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	for called := w.now(); ctx.Err() == nil; {
		var last watched
		var done chan struct{}
		w.update(payer, func(p *watched) {
			if last = *p; p.refreshed.Before(called) && w.now().Sub(p.refreshed) >= refreshPause {
				done = make(chan struct{})
				p.refreshed, p.refreshing = w.now(), done
			}
		})
		switch {
		case done != nil:
			defer close(done)
			v, err := w.Look(ctx)
			if err != nil {
				return err
			}
			return w.Read(ctx, v, payer, ch)
		case !last.refreshed.Before(called):
			backoff.Sleep(ctx, refreshTimeout, last.refreshing)
			return nil
		}
		backoff.Sleep(ctx, refreshPause-w.now().Sub(last.refreshed), nil)
	}
	return nil
}

// Threatened returns the credits to redeem now because their payer is withdrawing, from memory.
func (w *Watcher) Threatened(payer peer.ID, r *record.Receipt) uint64 {
	p := w.get(payer)
	// The pause stops a payer from burning our gas with a trickle of tiny receipts. It does not hold for a redemption that was undone.
	undone := p.view.Asked.After(p.redeemedAt) && p.latest.Paid < p.redeemedTo
	if p.latest.UnlockAt == 0 || w.now().Sub(p.redeemedAt) < w.contract.Delay/4 && !undone {
		return 0
	}
	return p.latest.Due(r)
}

// Rescue redeems a receipt if it is threatened, and returns the credits paid.
func (w *Watcher) Rescue(ctx context.Context, payer peer.ID, r *record.Receipt) (uint64, error) {
	paid, due := w.get(payer).latest.Paid, w.Threatened(payer, r)
	if due == 0 {
		return 0, nil
	}
	budget := new(big.Int).Mul(w.contract.Unit, new(big.Int).SetUint64(due))
	if least := big.NewInt(leastBudget); budget.Cmp(least) < 0 {
		budget = least
	}
	if err := w.contract.redeem(ctx, w.key, r, budget); err != nil {
		return 0, err
	}
	w.update(payer, func(p *watched) { p.redeemedAt, p.redeemedTo = w.now(), paid+due })
	return due, nil
}

func (w *Watcher) get(payer peer.ID) watched {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.payers[payer]
}

func (w *Watcher) update(payer peer.ID, change func(*watched)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.payers[payer]
	change(&p)
	w.payers[payer] = p
}
