package chain_test

import (
	"math/big"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
)

const delay = 24 * time.Hour

func payout() common.Address { return common.Address{0xaa} }

// channel is from keys[1] to keys[2].
func (c *testChain) channel(pair byte) chain.Channel {
	return chain.Channel{Pair: common.Hash{pair}, Payer: address(c.keys[1]), Payee: address(c.keys[2])}
}

func (c *testChain) receipt(ch chain.Channel, amount uint64) *record.Receipt {
	r := &record.Receipt{Pair: ch.Pair, Payer: ch.Payer, Payee: ch.Payee, Payout: payout(), Amount: amount, Tokens: amount / 2}
	must(c.t, r.Sign(c.domain, c.keys[1]))
	return r
}

func refused(t *testing.T, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got %v, want %q", err, reason)
	}
}

func TestAChannelsLife(t *testing.T) {
	c, ctx := newChain(t, delay), t.Context()
	funder, payer, payee, refund := c.keys[0], c.keys[1], c.keys[2], common.Address{0xbb}
	ch := c.channel(1)
	must(t, c.deposit(funder, ch, 100))
	must(t, c.Redeem(ctx, payee, c.receipt(ch, 30)))
	refused(t, c.Redeem(ctx, payee, c.receipt(ch, 30)), "nothing to pay")
	refused(t, c.Redeem(ctx, payee, c.receipt(ch, 29)), "nothing to pay")
	refused(t, c.Redeem(ctx, payer, c.receipt(ch, 100)), "bad signature") // the payer cannot skip the delay
	refused(t, c.Withdraw(ctx, payer, ch, refund), "locked")

	must(t, c.StartWithdrawal(ctx, payer, ch))
	c.skip(delay - time.Hour)
	refused(t, c.Withdraw(ctx, payer, ch, refund), "locked")
	must(t, c.Redeem(ctx, payee, c.receipt(ch, 45)))
	c.skip(2 * time.Hour)
	refused(t, c.Withdraw(ctx, funder, ch, refund), "locked") // only the payer may
	must(t, c.Withdraw(ctx, payer, ch, refund))

	must(t, c.deposit(funder, ch, 10))
	refused(t, c.Withdraw(ctx, payer, ch, refund), "locked")
	refused(t, c.Redeem(ctx, payee, c.receipt(ch, 45)), "nothing to pay")
	if got := []uint64{c.credits(payout()), c.credits(refund), c.credits(c.domain.Contract)}; !slices.Equal(got, []uint64{45, 55, 10}) {
		t.Errorf("the payee, the payer and the contract have %v", got)
	}

	c.Unit = big.NewInt(unit + 1)
	refused(t, c.deposit(funder, ch, 1), "whole number")
}

// The model here keeps a balance, where the contract keeps totals.
func TestPayoutsNeverExceedDeposits(t *testing.T) {
	c, ctx, random := newChain(t, delay), t.Context(), rand.New(rand.NewPCG(1, 0))
	refund := common.Address{0xbb}
	var models [3]struct {
		balance, paid     uint64
		started, unlocked bool
	}
	var paidOut, refunded, deposited uint64
	for step := range 300 {
		i := random.IntN(len(models))
		m, ch := &models[i], c.channel(byte(i))
		var err error
		allowed := true
		switch amount := 1 + random.Uint64N(100); random.IntN(8) {
		case 0, 1:
			err = c.deposit(c.keys[random.IntN(len(c.keys))], ch, amount)
			m.balance, deposited = m.balance+amount, deposited+amount
		case 2, 3, 4:
			total := max(m.paid, 30) - 30 + amount
			due := min(max(total, m.paid)-m.paid, m.balance)
			if got := c.state(ch).Due(c.receipt(ch, total)); got != due {
				t.Fatalf("step %d: Go expects %d, and the model %d", step, got, due)
			}
			err, allowed = c.Redeem(ctx, c.keys[2], c.receipt(ch, total)), due > 0
			m.balance, m.paid, paidOut = m.balance-due, m.paid+due, paidOut+due
		case 5:
			err, allowed, m.started = c.StartWithdrawal(ctx, c.keys[1], ch), !m.started, true
		case 6:
			if err, allowed = c.Withdraw(ctx, c.keys[1], ch, refund), m.unlocked; allowed {
				refunded, m.balance, m.started, m.unlocked = refunded+m.balance, 0, false, false
			}
		default:
			c.skip(delay)
			for j := range models {
				models[j].unlocked = models[j].started
			}
		}
		got := []uint64{c.credits(payout()), c.credits(refund), c.credits(c.domain.Contract)}
		if want := []uint64{paidOut, refunded, deposited - paidOut - refunded}; allowed != (err == nil) || !slices.Equal(got, want) {
			t.Fatalf("step %d: allowed %t, error %v, balances %v, want %v", step, allowed, err, got, want)
		}
	}
	if paidOut == 0 || refunded == 0 {
		t.Errorf("paid %d and refunded %d", paidOut, refunded)
	}
}

func TestGoAndTheContractAcceptTheSameReceipts(t *testing.T) {
	c, ctx, random := newChain(t, delay), t.Context(), rand.New(rand.NewPCG(2, 0))
	ch, other := c.channel(1), address(c.keys[3])
	// Every channel that a changed receipt can name has money, so that only the signature stands in the way.
	for _, funded := range []chain.Channel{
		ch, c.channel(2), {Pair: ch.Pair, Payer: other, Payee: ch.Payee}, {Pair: ch.Pair, Payer: ch.Payer, Payee: other}, {Pair: ch.Pair, Payee: ch.Payee},
	} {
		must(t, c.deposit(c.keys[0], funded, 1_000_000))
	}
	resign := func(r *record.Receipt, d record.Domain, key int) { must(t, r.Sign(d, c.keys[key])) }
	changes := []struct {
		name   string
		change func(r *record.Receipt)
	}{
		{"none", func(*record.Receipt) {}},
		{"amount", func(r *record.Receipt) { r.Amount++ }},
		{"tokens", func(r *record.Receipt) { r.Tokens++ }},
		{"payout", func(r *record.Receipt) { r.Payout = other }},
		{"pair", func(r *record.Receipt) { r.Pair = c.channel(2).Pair }},
		{"payer", func(r *record.Receipt) { r.Payer = other }},
		{"payee", func(r *record.Receipt) { r.Payee = other }},
		{"signer", func(r *record.Receipt) { resign(r, c.domain, 2) }},
		{"chain", func(r *record.Receipt) { resign(r, record.Domain{ChainID: 1, Contract: c.domain.Contract}, 1) }},
		{"contract", func(r *record.Receipt) { resign(r, record.Domain{ChainID: c.domain.ChainID, Contract: other}, 1) }},
		{"no chain", func(r *record.Receipt) { resign(r, record.Domain{}, 1) }},
		{"zero payout", func(r *record.Receipt) { r.Payout = common.Address{}; resign(r, c.domain, 1) }},
		{"zero payer", func(r *record.Receipt) { r.Payer, r.Signature = common.Address{}, make([]byte, 65) }},
		{"high s", func(r *record.Receipt) {
			s := new(big.Int).SetBytes(r.Signature[32:64])
			s.Sub(crypto.S256().Params().N, s).FillBytes(r.Signature[32:64])
			r.Signature[64] = 27 + 28 - r.Signature[64]
		}},
		{"v of 0 or 1", func(r *record.Receipt) { r.Signature[64] -= 27 }},
		{"other v", func(r *record.Receipt) { r.Signature[64] += byte(1 + random.IntN(255)) }},
		{"r too large", func(r *record.Receipt) { crypto.S256().Params().N.FillBytes(r.Signature[:32]) }},
		{"flipped bit", func(r *record.Receipt) { r.Signature[random.IntN(65)] ^= 1 << random.IntN(8) }},
		{"short", func(r *record.Receipt) { r.Signature = r.Signature[:64-random.IntN(2)*64] }},
		{"long", func(r *record.Receipt) { r.Signature = append(r.Signature, 0) }},
	}
	var total, paid uint64
	for range 8 {
		for _, try := range changes {
			total += 2 + random.Uint64N(50)
			r, sender := c.receipt(ch, total), c.keys[2]
			if try.change(r); r.Payee == other {
				sender = c.keys[3]
			}
			inGo, onChain := r.Verify(c.domain), c.Redeem(ctx, sender, r)
			if want := try.name == "none"; (inGo == nil) != want || (onChain == nil) != want {
				t.Fatalf("%s: Go says %v, and the contract %v", try.name, inGo, onChain)
			} else if want {
				paid = total
			} else {
				refused(t, onChain, "execution reverted")
			}
		}
	}
	if got := c.credits(c.domain.Contract); got != 5_000_000-paid {
		t.Errorf("the contract has %d left after paying %d", got, paid)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	c, ctx := newChain(t, delay), t.Context()
	_, err := chain.Open(ctx, c.rpc, record.Domain{ChainID: 5, Contract: c.domain.Contract})
	refused(t, err, "paid for on chain 5")
	_, err = chain.Open(ctx, c.rpc, record.Domain{ChainID: c.domain.ChainID, Contract: payout()})
	refused(t, err, "not a contract made by")
	poor, err := crypto.GenerateKey()
	must(t, err)
	refused(t, c.deposit(poor, c.channel(1), 1), "no coin for gas")

	down := httptest.NewServer(nil)
	down.Close()
	_, err = chain.Open(ctx, down.URL+"/secret-api-key", c.domain)
	if refused(t, err, "reaching the node"); strings.Contains(err.Error(), "secret") {
		t.Error(err)
	}
}
