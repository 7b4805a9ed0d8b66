package chain_test

import (
	"context"
	"math/big"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/gimbal/gimbal/ledger/chain"
)

func TestEveryUnderpricedTransactionIsReplaced(t *testing.T) {
	t.Parallel()
	c, ctx := newChain(t, time.Hour), t.Context()
	wallet, payer, payee, ch := c.keys[3], c.keys[1], c.keys[2], c.channel(1)
	c.underquote(2)
	must(t, c.deposit(wallet, ch, 60))
	must(t, c.deposit(payer, ch, 40))
	must(t, c.StartWithdrawal(ctx, payer, ch))
	must(t, c.Redeem(ctx, payee, c.receipt(ch, 30)))
	c.skip(2 * time.Hour)
	must(t, c.Withdraw(ctx, payer, ch, payout()))
	c.mine(3)
	for key, want := range map[int]uint64{3: 1, 1: 3, 2: 1} {
		if mined, waiting := c.nonces(address(c.keys[key])); mined != want || waiting != 0 {
			t.Errorf("key %d has %d transactions mined and %d waiting, want %d and none", key, mined, waiting, want)
		}
	}
	if got := c.credits(payout()); got != 100 {
		t.Errorf("%d credits came out of a deposit of 100", got)
	}
}

func TestFeesStopAtTheBoundAndARestartTakesOverTheNonce(t *testing.T) {
	t.Parallel()
	c, ctx := newChain(t, time.Hour), t.Context()
	payee, ch := c.keys[2], c.channel(1)
	must(t, c.deposit(c.keys[0], ch, 100))
	c.underquote(20)
	for range 2 {
		refused(t, c.Redeem(ctx, payee, c.receipt(ch, 30)), "over 10 times the going price")
		if mined, waiting := c.nonces(address(payee)); mined != 0 || waiting != 1 {
			t.Fatalf("%d mined and %d waiting", mined, waiting)
		}
	}

	c.underquote(3) // The first offer is now below the one that is stuck.
	restarted, err := chain.Open(ctx, c.rpc, c.domain)
	must(t, err)
	defer restarted.Close()
	restarted.LosePatience()
	must(t, restarted.Redeem(ctx, payee, c.receipt(ch, 45)))
	if mined, waiting := c.nonces(address(payee)); mined != 1 || waiting != 0 || c.credits(payout()) != 45 {
		t.Errorf("%d mined, %d waiting and %d paid", mined, waiting, c.credits(payout()))
	}
}

func TestAQueueOfStuckRetriesIsWorkedOff(t *testing.T) {
	t.Parallel()
	c, payee := newChain(t, time.Hour), 2
	must(t, c.deposit(c.keys[0], c.channel(1), 100))
	for range 3 {
		c.send(c.keys[payee], leastTip/2, new(payout()), []byte{})
	}
	c.behave(quirks{busy: true})
	for total := range uint64(4) {
		must(t, c.Redeem(t.Context(), c.keys[payee], c.receipt(c.channel(1), total+1)))
	}
	if mined, waiting := c.nonces(address(c.keys[payee])); mined != 4 || waiting != 0 {
		t.Errorf("%d mined and %d waiting", mined, waiting)
	}
}

func TestAWalletsOwnTransactionIsNeverReplaced(t *testing.T) {
	t.Parallel()
	c, wallet := newChain(t, time.Hour), 3
	c.send(c.keys[wallet], leastTip/2, new(payout()), nil)
	c.behave(quirks{busy: true})
	ctx, cancel := context.WithCancel(t.Context())
	began, failed := c.mine(0).Number.Uint64(), make(chan error, 1)
	go func() {
		_, err := c.Deposit(ctx, c.keys[wallet], c.channel(1), 1)
		failed <- err
	}()
	for len(failed) == 0 && c.mine(0).Number.Uint64() < began+12 {
		time.Sleep(10 * time.Millisecond)
	}
	cancel()
	refused(t, <-failed, "nothing was sent")
	if mined, waiting := c.nonces(address(c.keys[wallet])); mined != 0 || waiting != 1 {
		t.Errorf("%d mined and %d waiting", mined, waiting)
	}

	// The remedy: the wallet speeds its transaction up.
	signer := types.LatestSignerForChainID(new(big.Int).SetUint64(c.domain.ChainID))
	faster := &types.LegacyTx{To: new(payout()), Gas: 500_000, GasPrice: big.NewInt(3 * leastTip)}
	must(t, c.backend.Client().SendTransaction(t.Context(), types.MustSignNewTx(c.keys[wallet], signer, faster)))
	must(t, c.deposit(c.keys[wallet], c.channel(1), 1))
}

func TestAKeyThatCannotAffordTheGasIsToldSo(t *testing.T) {
	t.Parallel()
	c := newChain(t, time.Hour)
	poor, err := crypto.GenerateKey()
	must(t, err)
	ch := chain.Channel{Payer: address(poor), Payee: address(c.keys[2])}
	must(t, c.deposit(c.keys[0], c.channel(1), 1))
	must(t, c.StartWithdrawal(t.Context(), c.keys[1], c.channel(1)))
	c.skip(2 * time.Hour)
	must(t, c.Withdraw(t.Context(), c.keys[1], c.channel(1), address(poor)))
	refused(t, c.StartWithdrawal(t.Context(), poor, ch), "the 1000 wei that it has for gas are too little")
	c.giveGas(address(poor))
	must(t, c.StartWithdrawal(t.Context(), poor, ch))
}
