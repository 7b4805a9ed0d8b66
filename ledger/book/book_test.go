package book

import (
	"crypto/ed25519"
	"errors"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	p2pcrypto "github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

const (
	window = 1000
	slack  = 10
	grace  = 30 * time.Second
	price  = 3
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(identity, key string, payout common.Address, saved State) *Book {
	network := record.Network{Model: "model"}
	signer := must(record.NewSigner(network,
		must(p2pcrypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(crypto.Keccak256([]byte(identity))))),
		must(crypto.ToECDSA(crypto.Keccak256([]byte(key)))), payout))
	return New(Config{Terms: Terms{window, grace, slack}, TopPrice: price, Signer: signer, Verifier: record.NewVerifier(network, nil)}, saved)
}

func id(b *Book) peer.ID { return b.config.Signer.Statement.Peer }

type deal struct {
	*testing.T
	now          time.Time
	payer, payee *Book
}

func newDeal(t *testing.T) *deal {
	d := &deal{T: t, now: time.Unix(0, 0)}
	d.restartPayer(State{})
	d.restartPayee(State{})
	return d
}

func (d *deal) restartPayer(saved State) { d.payer = open("payer", "payer", common.Address{}, saved) }
func (d *deal) restartPayee(saved State) { d.payee = open("payee", "payee", common.Address{}, saved) }

func (d *deal) earn(tokens uint64) error {
	return d.payee.Earn(d.now, id(d.payer), tokens, price, Unlimited)
}
func (d *deal) owe(tokens uint64) { d.payer.Owe(id(d.payee), tokens, price) }

func (d *deal) expect(err, want error) {
	d.Helper()
	if !errors.Is(err, want) {
		d.Fatalf("got %v, want %v", err, want)
	}
}

func (d *deal) offer(request Request) (Reply, error) {
	checked, err := d.payee.CheckRequest(id(d.payer), request)
	if err != nil {
		return Reply{}, err
	}
	return d.payee.Accept(checked)
}

// settle runs exchanges until the payer is content, and checks what the payee then holds.
func (d *deal) settle(wantTokens uint64) {
	d.Helper()
	for round := 0; round == 0 || !d.payer.Settled(id(d.payee)); round++ {
		if round == 3 {
			d.Fatal("not settled in three rounds")
		}
		reply := must(d.offer(must(d.payer.Request(id(d.payee)))))
		d.expect(d.payer.Conclude(d.now, must(d.payer.CheckReply(id(d.payee), reply))), nil)
	}
	if got := record.Total(d.payee.Account(id(d.payer)).Receipt); got != record.Priced(wantTokens, price) {
		d.Fatalf("paid %v, want %d tokens", got, wantTokens)
	}
}

func TestABurstIsServedUpToTheWindow(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(window-1), nil)
	d.now = d.now.Add(grace - time.Second)
	d.expect(d.earn(1), nil)
	d.expect(d.earn(1), ErrUnpaid)
	d.owe(window)
	d.settle(window)
	d.expect(d.earn(window), nil)
}

func TestUnpaidWorkStopsServiceAfterTheGraceAndAcrossRestarts(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(slack), nil)
	d.now = d.now.Add(time.Hour)
	d.expect(d.earn(1), nil)
	d.now = d.now.Add(grace + grace/marksPerGrace)
	d.expect(d.earn(1), ErrUnpaid)
	d.restartPayee(d.payee.State())
	d.expect(d.earn(1), ErrUnpaid)
}

func TestSigningForTokensButNotTheirPriceIsNotPaying(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(window), nil)
	signer := d.payer.config.Signer
	must(d.offer(Request{signer.Statement, must(signer.Receipt(&d.payee.config.Signer.Statement, record.Count{Tokens: 5 * window}))}))
	d.expect(d.earn(1), ErrUnpaid)
}

func TestCreditIsSpentToTheLastToken(t *testing.T) {
	d := newDeal(t)
	d.expect(d.payee.Earn(d.now, id(d.payer), 11, price, 10*price), ErrNoCredit)
	d.expect(d.payee.Earn(d.now, id(d.payer), 10, price, 10*price), nil)
	d.expect(d.payee.Earn(d.now, id(d.payer), 1, price, 10*price), ErrNoCredit)
}

func TestABillIsPaidOnlyAsFarAsItIsDoubted(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(500), nil)
	d.owe(100)
	d.settle(100)
	d.payer.Doubt(id(d.payee), 50)
	d.settle(150)
	d.payer.Doubt(id(d.payee), 900)
	d.settle(500)
	d.owe(400) // they were only in flight
	d.settle(500)
}

func TestOnlyACrashOpensTheWindowToABill(t *testing.T) {
	d := newDeal(t)
	crashed := d.payer.State() // before it knew of the payee at all
	d.payer.Close()
	d.expect(d.earn(window), nil)
	d.restartPayer(d.payer.State())
	d.settle(0)
	d.restartPayer(crashed)
	d.settle(window)
	d.expect(d.earn(5), nil)
	d.settle(window)
}

func TestAPayerRestoredFromABackupGoesOn(t *testing.T) {
	d := newDeal(t)
	d.payer.Close()
	backup := d.payer.State()
	for i := range uint64(3) {
		d.expect(d.earn(window), nil)
		d.owe(window)
		d.settle((i + 1) * window)
	}
	d.expect(d.earn(20), nil)
	d.restartPayer(backup)
	d.settle(3*window + 20)
}

func TestReceiptsNeverGoDown(t *testing.T) {
	d := newDeal(t)
	d.owe(10)
	d.settle(10)
	old := must(d.payer.Request(id(d.payee)))
	d.owe(10)
	d.settle(20)
	if reply, err := d.offer(old); err != nil || reply.Held.Tokens != 20 {
		t.Errorf("an old receipt gave %+v, %v", reply, err)
	}
	old.Receipt = must(d.payer.config.Signer.Receipt(&d.payee.config.Signer.Statement, record.Count{Amount: 1, Tokens: 99}))
	_, err := d.offer(old)
	d.expect(err, errLowered)
}

func TestANewPayoutAddressGetsANewReceipt(t *testing.T) {
	d := newDeal(t)
	d.owe(10)
	d.settle(10)
	payout := common.Address{1}
	d.payee = open("payee", "payee", payout, d.payee.State())
	d.settle(10)
	if got := d.payee.Account(id(d.payer)).Receipt.Payout; got != payout {
		t.Errorf("the receipt pays %s", got)
	}
}

func TestAPayerKeepsItsKeyAndItsName(t *testing.T) {
	d := newDeal(t)
	d.settle(0)
	_, err := d.offer(must(open("payer", "new key", common.Address{}, State{}).Request(id(d.payee))))
	d.expect(err, errKeyChanged)
	_, err = d.offer(must(open("other", "other", common.Address{}, State{}).Request(id(d.payee))))
	d.expect(err, errWrongPeer)
}

func TestABillThatRisesLateIsFetchedAndThenAllIsQuiet(t *testing.T) {
	d := newDeal(t)
	d.payer.Doubt(id(d.payee), 300)
	d.settle(0)
	d.expect(d.earn(300), nil)
	exchanges := 0
	for range 100 {
		if d.now = d.now.Add(time.Second); len(d.payer.Pending(d.now)) > 0 {
			d.settle(300)
			exchanges++
		}
		d.expect(d.payee.Admit(d.now, id(d.payer), 1, price, Unlimited), nil)
	}
	if exchanges != 2 { // one finds the rise, and one finds no more
		t.Errorf("%d follow-ups, want 2", exchanges)
	}
}

func TestAFailedSaveIsTriedAgain(t *testing.T) {
	d := newDeal(t)
	d.owe(1)
	d.payer.SaveFailed(d.payer.Unsaved())
	if again := d.payer.Unsaved(); again.Meta == nil || len(again.Debts) != 1 || !d.payer.Unsaved().Empty() {
		t.Errorf("got %+v", again)
	}
}

func TestAStopWhoseWriteIsTornCountsAsACrash(t *testing.T) {
	d := newDeal(t)
	d.settle(0)
	stored := d.payer.Unsaved()
	d.expect(d.earn(300), nil)
	d.owe(300)
	d.payer.Close()
	stored.Meta = d.payer.Unsaved().Meta // The debt's row is lost.
	d.restartPayer(stored)
	d.settle(300)
}

func TestABackupMadeBeforeAReceiptPaysNoTokenTwice(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(300), nil)
	d.owe(300)
	backup := d.payer.State()
	d.expect(d.earn(100), nil)
	d.owe(100)
	d.settle(400)
	d.restartPayer(backup)
	d.expect(d.earn(7), nil)
	d.owe(7)
	d.settle(407)
}

func TestAReceiptRestoresTheCountOfAPayeeThatLostIt(t *testing.T) {
	d := newDeal(t)
	d.expect(d.earn(300), nil)
	d.owe(300)
	d.settle(300)
	d.restartPayee(State{})
	d.settle(300)
	d.expect(d.payee.Admit(d.now, id(d.payer), 1, price, 300*price), ErrNoCredit)
}
