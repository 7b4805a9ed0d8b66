package chain_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/gimbal/gimbal/ledger/chain"
)

// testWatcher watches channel 1 for keys[2], on a clock that the test can put forward.
type testWatcher struct {
	*chain.Watcher
	c     *testChain
	ahead time.Duration
}

func (c *testChain) watch() *testWatcher {
	w := &testWatcher{c: c}
	w.Watcher = chain.NewWatcher(c.Contract, c.keys[2], func() time.Time { return time.Now().Add(w.ahead) })
	return w
}

func (w *testWatcher) read() chain.View {
	view, err := w.Look(w.c.t.Context())
	must(w.c.t, err)
	must(w.c.t, w.Read(w.c.t.Context(), view, "payer", w.c.channel(1)))
	return view
}

func (w *testWatcher) sees(want chain.Deposit) {
	w.c.t.Helper()
	if w.read(); w.Deposit("payer") != want {
		w.c.t.Fatalf("got %+v, want %+v", w.Deposit("payer"), want)
	}
}

func (w *testWatcher) rescues(total, want uint64) {
	w.c.t.Helper()
	w.read()
	if got, err := w.Rescue(w.c.t.Context(), "payer", w.c.receipt(w.c.channel(1), total)); err != nil || got != want {
		w.c.t.Fatalf("redeemed %d (%v), want %d", got, err, want)
	}
}

// holdSafe keeps the safe block where the chain is now.
func (c *testChain) holdSafe() {
	c.behave(quirks{tags: map[string]uint64{"safe": c.mine(0).Number.Uint64()}})
}

func TestANodeThatHasFallenBehindGivesNoCredit(t *testing.T) {
	t.Parallel()
	c := newChain(t, delay)
	w := c.watch()
	must(t, c.deposit(c.keys[0], c.channel(1), 100))
	w.sees(chain.Deposit{Credit: 100})
	must(t, w.Behind(w.read()))

	w.ahead = time.Hour
	refused(t, w.Behind(w.read()), "is behind")
	w.sees(chain.Deposit{Credit: 100})
	w.ahead = 30 * 24 * time.Hour
	w.sees(chain.Deposit{Unknown: true})
	c.skip(w.ahead) // It catches up.
	w.sees(chain.Deposit{Credit: 100})

	if w.ahead += delay; !w.Deposit("payer").Unknown {
		t.Error("an old reading was trusted")
	}
	c.behave(quirks{tags: map[string]uint64{"latest": 0}})
	_, err := chain.Open(t.Context(), c.rpc, c.domain)
	refused(t, err, "is behind")
}

func TestDepositsCountOnceConfirmedAndWithdrawalsAtOnce(t *testing.T) {
	t.Parallel()
	c := newChain(t, delay)
	w, ch := c.watch(), c.channel(1)
	c.behave(quirks{tags: map[string]uint64{"safe": 0}}) // before the contract
	before := c.mine(0)
	must(t, c.deposit(c.keys[0], ch, 100))
	w.sees(chain.Deposit{Unconfirmed: 100})
	c.reorganise(before)
	w.sees(chain.Deposit{})

	must(t, c.deposit(c.keys[3], ch, 70))
	c.holdSafe()
	must(t, c.deposit(c.keys[3], ch, 5))
	w.sees(chain.Deposit{Credit: 70, Unconfirmed: 5})
	must(t, c.StartWithdrawal(t.Context(), c.keys[1], ch))
	w.sees(chain.Deposit{})

	// What was confirmed has been withdrawn, and does not vouch for a new deposit of the same size.
	c.holdSafe()
	c.skip(delay)
	must(t, c.Withdraw(t.Context(), c.keys[1], ch, payout()))
	must(t, c.deposit(c.keys[3], ch, 75))
	w.sees(chain.Deposit{Unconfirmed: 75})
}

func TestWithoutASafeBlockDepthConfirms(t *testing.T) {
	t.Parallel()
	c := newChain(t, delay)
	w := c.watch()
	c.behave(quirks{tags: map[string]uint64{"safe": 1 << 40}}) // The node has no such block.
	sent, err := c.Deposit(t.Context(), c.keys[0], c.channel(1), 100)
	must(t, err)
	c.mine(63)
	w.sees(chain.Deposit{Unconfirmed: 100})
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	refused(t, c.Confirm(brief, sent), "not confirmed yet")
	c.mine(1)
	must(t, c.Confirm(t.Context(), sent))
	w.sees(chain.Deposit{Credit: 100})
}

func TestARefreshSeesWhatCameJustBeforeIt(t *testing.T) {
	t.Parallel()
	c := newChain(t, delay)
	w := c.watch()
	for total := range uint64(3) {
		must(t, c.deposit(c.keys[0], c.channel(1), 1))
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if err := w.Refresh(t.Context(), "payer", c.channel(1)); err != nil || w.Deposit("payer").Credit != total+1 {
					t.Errorf("got %+v (%v) after deposit %d", w.Deposit("payer"), err, total+1)
				}
			})
		}
		callers.Wait()
	}
}

func TestTheWatcherIsNotDrainedOfGas(t *testing.T) {
	t.Parallel()
	c := newChain(t, delay)
	w, ch := c.watch(), c.channel(1)
	must(t, c.deposit(c.keys[0], ch, 1e15))
	w.rescues(10, 0)
	must(t, c.StartWithdrawal(t.Context(), c.keys[1], ch))
	w.rescues(10, 10)
	w.rescues(11, 0)
	w.ahead = delay / 4
	w.rescues(12, 2)

	// At 1,000 gwei, only a large receipt is worth its gas.
	w.ahead *= 2
	c.behave(quirks{answers: map[string]string{"eth_gasPrice": fmt.Sprintf("%#x", 1000*leastTip)}})
	w.read()
	_, err := w.Rescue(t.Context(), "payer", c.receipt(ch, 13))
	refused(t, err, "more than the receipt pays")
	must(t, c.Redeem(t.Context(), c.keys[2], c.receipt(ch, 13)))
	w.rescues(1e15, 1e15-13)
}

func TestARedemptionThatIsUndoneIsMadeAgain(t *testing.T) {
	t.Parallel()
	c := newChain(t, delay)
	w, ch := c.watch(), c.channel(1)
	must(t, c.deposit(c.keys[0], ch, 100))
	must(t, c.StartWithdrawal(t.Context(), c.keys[1], ch))
	c.holdSafe()
	before := c.mine(0)
	w.rescues(30, 30)
	if w.read(); !w.AtStake("payer", c.receipt(ch, 30)) {
		t.Error("the channel is dropped before its redemption is confirmed")
	}
	c.reorganise(before)
	w.rescues(30, 30)
	c.behave(quirks{})
	if w.read(); w.AtStake("payer", c.receipt(ch, 30)) || c.credits(payout()) != 30 {
		t.Errorf("%d were paid, or the channel is still watched", c.credits(payout()))
	}
}
