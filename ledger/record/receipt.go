package record

import (
	"crypto/ecdsa"
	"errors"
	"math"
	"math/bits"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Count is a quantity of work: tokens, and their price in credits.
type Count struct {
	Amount uint64 `json:"amount"`
	Tokens uint64 `json:"tokens"`
}

// Priced returns the count for so many tokens at one price each. Like all arithmetic on counts, it saturates.
func Priced(tokens, price uint64) Count {
	high, amount := bits.Mul64(tokens, price)
	if high != 0 {
		amount = math.MaxUint64
	}
	return Count{Amount: amount, Tokens: tokens}
}

// Plus returns the sum.
func (c Count) Plus(o Count) Count {
	return Count{c.Amount + min(o.Amount, ^c.Amount), c.Tokens + min(o.Tokens, ^c.Tokens)}
}

// Minus returns how far c is above o in each field, or zero where it is not.
func (c Count) Minus(o Count) Count {
	return Count{c.Amount - min(c.Amount, o.Amount), c.Tokens - min(c.Tokens, o.Tokens)}
}

// Max returns the larger of each field.
func (c Count) Max(o Count) Count { return Count{max(c.Amount, o.Amount), max(c.Tokens, o.Tokens)} }

// Min returns the smaller of each field.
func (c Count) Min(o Count) Count { return Count{min(c.Amount, o.Amount), min(c.Tokens, o.Tokens)} }

// Covers reports whether c is at least o in both fields.
func (c Count) Covers(o Count) bool { return c.Amount >= o.Amount && c.Tokens >= o.Tokens }

// Receipt is a payer's signed total of all the work that one payee has ever done for it.
type Receipt struct {
	Pair      common.Hash    `json:"pair"`   // names the model and both peers
	Payer     common.Address `json:"payer"`  // the ledger key that signs
	Payee     common.Address `json:"payee"`  // the ledger key that may redeem
	Payout    common.Address `json:"payout"` // where the money goes
	Amount    uint64         `json:"amount"` // in credits
	Tokens    uint64         `json:"tokens"`
	Signature hexutil.Bytes  `json:"signature"`
}

// Pair names one payer and one payee on one model. It is part of a channel's name, so that peers which share
// a ledger key can share neither a receipt nor a deposit.
func Pair(model string, payer, payee peer.ID) common.Hash {
	return hashStruct("Pair(string model,string payer,string payee)",
		textWord(model), textWord(payer.String()), textWord(payee.String()))
}

// Total returns the receipt's count, which is zero for a nil receipt.
func Total(r *Receipt) Count {
	if r == nil {
		return Count{}
	}
	return Count{Amount: r.Amount, Tokens: r.Tokens}
}

// Sign sets the signature.
func (r *Receipt) Sign(d Domain, payer *ecdsa.PrivateKey) (err error) {
	r.Signature, err = d.sign(r.hash(), payer)
	return err
}

// Verify accepts exactly the receipts that the domain's contract would accept as signed by their payer.
func (r *Receipt) Verify(d Domain) error {
	if r.Payout == (common.Address{}) {
		return errors.New("the receipt has no payout address")
	}
	return d.verify(r.hash(), r.Signature, r.Payer)
}

func (r *Receipt) hash() common.Hash {
	return hashStruct("Receipt(bytes32 pair,address payer,address payee,address payout,uint64 amount,uint64 tokens)",
		r.Pair, addressWord(r.Payer), addressWord(r.Payee), addressWord(r.Payout),
		numberWord(r.Amount), numberWord(r.Tokens))
}
