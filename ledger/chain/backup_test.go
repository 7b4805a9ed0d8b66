package chain_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
)

func TestAnEntryThatLostItsLedgerRedeemsTheReceiptOfAClientThatHasGone(t *testing.T) {
	t.Parallel()
	const earned = 30 * ledgertest.TokenPrice
	c, ctx := newChain(t, 64*time.Second), t.Context()
	swarm := ledgertest.New(t, &manifest.Chain{ID: c.domain.ChainID, Contract: c.domain.Contract.Hex()})
	entry, holder := swarm.Add(ledger.Entry), swarm.Add(ledger.Holder)
	entry.Config.RPC, entry.Config.Payout, holder.Config.RPC = c.rpc, payout(), c.rpc
	client := swarm.Add(ledger.Client).Start(entry.Start(holder.Start()).BackingUp())
	self := address(ledgerKey(t, entry.Config.Dir))
	c.giveGas(self)
	must(t, c.deposit(c.keys[0], chain.Channel{
		Pair: record.Pair(swarm.Manifest.CID.String(), client.ID, entry.ID), Payer: address(ledgerKey(t, client.Config.Dir)), Payee: self,
	}, 1000))
	must(t, client.Greet(ctx, entry.ID))
	ledgertest.Eventually(t, "the client is served", func() bool { return entry.Earn(client.ID, 30, 0) == nil })
	client.Owe(entry.ID, 30, 0)
	must(t, errors.Join(client.Flush(ctx), entry.Flush(ctx)))
	client.Stop()
	entry.Stop()

	must(t, os.RemoveAll(filepath.Join(entry.Config.Dir, "ledger")))
	entry.Start(holder).BackingUp()
	ledgertest.Eventually(t, "the receipt is back", func() bool { return entry.Report().Balance.Earned == earned })
	entry.Stop()
	settlement, err := ledger.OpenSettlement(ctx, entry.Config.Dir, c.rpc)
	must(t, err)
	defer settlement.Close()
	if paid, _, err := settlement.Redeem(ctx, client.ID); err != nil || paid != earned || c.credits(payout()) != earned {
		t.Errorf("redeemed %d: %v", paid, err)
	}
}
