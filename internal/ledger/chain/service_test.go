package chain_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/ledger"
	"github.com/gimbal/gimbal/internal/ledger/ledgertest"
	"github.com/gimbal/gimbal/internal/manifest"
)

func TestDepositServeRedeemAndWithdraw(t *testing.T) {
	const price, deposit = ledgertest.TokenPrice, 100 * ledgertest.TokenPrice
	c, ctx, refund := newChain(t, 32*time.Second), t.Context(), common.Address{0xbb}
	swarm := ledgertest.New(t, &manifest.Chain{ID: c.domain.ChainID, Contract: c.domain.Contract.Hex()})
	entry := swarm.Add(ledger.Entry)
	entry.Config.RPC, entry.Config.Payout = c.rpc, payout()
	client := swarm.Add(ledger.Client).Start(entry.Start())

	// settlement is what a command gets while the peer runs, once the snapshot shows so many credits signed for.
	settlement := func(p *ledgertest.Peer, signed uint64) *ledger.Settlement {
		ledgertest.Eventually(t, "the snapshot is fresh", func() bool {
			snapshot, err := ledger.ReadSnapshot(p.Config.Dir)
			must(t, err)
			b := snapshot.Report().Balance
			return b.Earned+b.Spent == signed && (p == entry || len(snapshot.Debts) > 0 && snapshot.Debts[0].Statement != nil)
		})
		s, err := ledger.OpenSettlement(ctx, p.Config.Dir, c.rpc)
		must(t, err)
		t.Cleanup(s.Close)
		return s
	}
	serve := func(tokens int) {
		must(t, entry.Earn(client.ID, tokens, 0))
		client.Owe(entry.ID, tokens, 0)
		must(t, client.Flush(ctx))
	}
	noCredit := func(tokens int) bool { return errors.Is(entry.Earn(client.ID, tokens, 0), ledger.ErrNoCredit) }
	for _, p := range []*ledgertest.Peer{entry, client} {
		snapshot, err := ledger.ReadSnapshot(p.Config.Dir)
		must(t, err)
		c.giveGas(snapshot.Self.Address)
	}

	must(t, client.Greet(ctx, entry.ID))
	if !noCredit(1) {
		t.Fatal("the grant's credit counted, although there is a chain")
	}
	payer := settlement(client, 0)
	must(t, payer.Deposit(ctx, c.keys[0], entry.ID, deposit))
	ledgertest.Eventually(t, "the deposit counts", func() bool { return entry.Admit(client.ID, 100) == nil })
	if serve(30); !noCredit(71) {
		t.Fatal("served beyond the deposit")
	}
	payee := settlement(entry, 30*price)
	for _, want := range []uint64{30 * price, 0} {
		if paid, to, err := payee.Redeem(ctx, client.ID); err != nil || paid != want || to != payout() {
			t.Fatalf("redeemed %d to %s (%v), want %d", paid, to, err, want)
		}
	}

	serve(20)
	if w, err := payer.Withdraw(ctx, entry.ID, refund); err != nil || w.LockedUntil.IsZero() {
		t.Fatalf("got %+v, %v", w, err)
	}
	ledgertest.Eventually(t, "the entry redeems by itself", func() bool { return c.credits(payout()) == 50*price })
	if !noCredit(1) {
		t.Error("served during a withdrawal")
	}
	refused(t, payer.Deposit(ctx, c.keys[0], entry.ID, 1), "under way")
	c.skip(time.Hour)
	if w, err := payer.Withdraw(ctx, entry.ID, refund); err != nil || w != (ledger.Withdrawal{Credits: 50 * price}) || c.credits(refund) != 50*price {
		t.Errorf("got %+v, %v, and a refund of %d", w, err, c.credits(refund))
	}
}
