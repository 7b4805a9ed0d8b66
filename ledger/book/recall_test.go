package book

import (
	"math/rand/v2"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// Either side loses its book, and salvages up to two old copies. The payer may do so in debt, and go on before it has asked.
func TestAfterAnyLossEachTokenIsPaidForOnce(t *testing.T) {
	for seed := range uint64(40) {
		random, d := rand.New(rand.NewPCG(seed, 0)), newDeal(t)
		var served uint64
		var payerCopies, payeeCopies []State
		work := func() {
			tokens := random.Uint64N(window / 3)
			d.expect(d.earn(tokens), nil)
			d.owe(tokens)
			served += tokens
			payerCopies, payeeCopies = append(payerCopies, d.payer.State()), append(payeeCopies, d.payee.State())
		}
		salvage := func(copies []State) State {
			var remains []State
			for range random.IntN(3) {
				remains = append(remains, copies[random.IntN(len(copies))])
			}
			return Salvage(remains...)
		}
		for range 8 {
			work()
			work()
			if random.IntN(2) == 0 {
				d.restartPayer(salvage(payerCopies))
				work()
			} else {
				d.settle(served)
				d.restartPayee(salvage(payeeCopies))
			}
			d.settle(served)
			if got := d.payee.Account(id(d.payer)).Earned; got != record.Priced(served, price) {
				t.Fatalf("seed %d: the payee counts %v, and served %d tokens", seed, got, served)
			}
		}
	}
}

func TestSpendingPassesFromEntryToEntryAndCountsOnce(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(30), nil)
	client, self, lost, other := id(d.payer), id(d.payee), peer.ID("lost"), peer.ID("other")
	tokens := func(n uint64) record.Count { return record.Priced(n, price) }
	for range 2 {
		d.expect(d.payee.RecallAccount(lost, Account{Payer: client, Earned: tokens(100)}), nil)
		d.expect(d.payee.RecallAccount(other, Account{Payer: client, Earned: tokens(5), Elsewhere: []Spending{{lost, tokens(90)}, {self, tokens(40)}}}), nil)
	}
	if a := d.payee.Account(client); a.SpentElsewhere() != 105*price || a.Earned != tokens(40) {
		t.Errorf("got %+v", a)
	}
	d.payee.Unsaved()
	d.expect(d.payee.RecallAccount(lost, Account{Payer: client, Earned: tokens(99)}), nil)
	if !d.payee.Unsaved().Empty() {
		t.Error("old news changed a row, so two entries would never stop telling each other")
	}
}

func TestARecordReplacesNoReceiptWithOneThatPaysLess(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(30), nil)
	d.owe(30)
	d.settle(30)
	held := d.payee.Account(id(d.payer)).Receipt
	gossip := func(payer *Book, payout common.Address) *record.Receipt {
		receipt := *held
		receipt.Payer, receipt.Payout, receipt.Amount = payer.config.Signer.Statement.Address, payout, held.Amount+1
		d.expect(d.payee.RecallRecord(&record.Record{Entry: payer.config.Signer.Statement, Holder: &d.payee.config.Signer.Statement, Receipt: &receipt}), nil)
		return d.payee.Account(id(d.payer)).Receipt
	}
	if gossip(open("payer", "a key with no deposit", common.Address{}, State{}), held.Payout) != held || gossip(d.payer, common.Address{1}) != held {
		t.Error("the redeemable receipt is gone")
	}
	if gossip(d.payer, held.Payout).Amount != held.Amount+1 {
		t.Error("a true later receipt was not taken")
	}
}

func TestSalvageKeepsWhatWasSurcharged(t *testing.T) {
	copyWith := func(surcharged uint64) State { return State{Debts: []Debt{{Payee: "entry", Surcharged: surcharged}}} }
	if debts := Salvage(copyWith(3), copyWith(7), copyWith(0)).Debts; len(debts) != 1 || debts[0].Surcharged != 7 {
		t.Errorf("got %+v", debts)
	}
}
