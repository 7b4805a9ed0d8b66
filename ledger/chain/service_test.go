package chain_test

import (
	"crypto/ecdsa"
	"errors"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/chain/binding"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

func TestDepositServeRedeemAndWithdraw(t *testing.T) {
	t.Parallel()
	const price, deposit = ledgertest.TokenPrice, 100 * ledgertest.TokenPrice
	c, ctx, refund := newChain(t, 64*time.Second), t.Context(), common.Address{0xbb}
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
	c.behave(quirks{tags: map[string]uint64{"safe": c.mine(0).Number.Uint64()}})
	sent, err := payer.Deposit(ctx, c.keys[0], entry.ID, deposit)
	must(t, err)
	refused(t, entry.Admit(client.ID, 1), "1000 more are deposited, and count once the chain confirms them")
	c.behave(quirks{})
	must(t, payer.Confirm(ctx, sent))
	must(t, entry.Admit(client.ID, 100))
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
	_, err = payer.Deposit(ctx, c.keys[0], entry.ID, 1)
	refused(t, err, "under way")
	c.skip(time.Hour)
	if w, err := payer.Withdraw(ctx, entry.ID, refund); err != nil || w != (ledger.Withdrawal{Credits: 50 * price}) || c.credits(refund) != 50*price {
		t.Errorf("got %+v, %v, and a refund of %d", w, err, c.credits(refund))
	}
}

// The node quotes so low that no redemption can be mined. Meanwhile other payers' channels must still be read.
func TestAStuckRedemptionHoldsUpNoOtherPayer(t *testing.T) {
	t.Parallel()
	c, ctx := newChain(t, 64*time.Second), t.Context()
	swarm := ledgertest.New(t, &manifest.Chain{ID: c.domain.ChainID, Contract: c.domain.Contract.Hex()})
	entry := swarm.Add(ledger.Entry)
	entry.Config.RPC, entry.Config.Payout = c.rpc, payout()
	self := ledgerKey(t, entry.Start().Config.Dir)
	c.giveGas(address(self))
	var clients [2]*ledgertest.Peer
	for i := range clients {
		clients[i] = swarm.Add(ledger.Client).Start(entry)
		c.giveGas(address(ledgerKey(t, clients[i].Config.Dir)))
	}
	channel := func(client *ledgertest.Peer) chain.Channel {
		return chain.Channel{Pair: record.Pair(swarm.Manifest.CID.String(), client.ID, entry.ID), Payer: address(ledgerKey(t, client.Config.Dir)), Payee: address(self)}
	}
	for _, client := range clients {
		must(t, c.deposit(c.keys[0], channel(client), 1000))
		must(t, client.Greet(ctx, entry.ID))
		must(t, entry.Earn(client.ID, 10, 0))
		client.Owe(entry.ID, 10, 0)
		must(t, client.Flush(ctx))
	}
	withdraw := func(client *ledgertest.Peer) {
		ch := channel(client)
		c.send(ledgerKey(t, client.Config.Dir), 2*leastTip, &c.domain.Contract, binding.NewChannels().PackStartWithdrawal(ch.Pair, ch.Payee))
		c.mine(1)
	}

	c.underquote(1000)
	withdraw(clients[0])
	ledgertest.Eventually(t, "a redemption is stuck", func() bool { _, waiting := c.nonces(address(self)); return waiting > 0 })
	withdraw(clients[1])
	ledgertest.Eventually(t, "the second withdrawal stops service", func() bool { return errors.Is(entry.Earn(clients[1].ID, 0, 0), ledger.ErrNoCredit) })

	c.underquote(1)
	ledgertest.Eventually(t, "both are redeemed", func() bool { return c.credits(payout()) == 20*ledgertest.TokenPrice })
	if mined, waiting := c.nonces(address(self)); mined != 2 || waiting != 0 {
		t.Errorf("two redemptions took %d transactions, and %d more wait", mined, waiting)
	}
}

func ledgerKey(t *testing.T, dir string) *ecdsa.PrivateKey {
	key, err := store.Key(dir)
	must(t, err)
	return key
}
