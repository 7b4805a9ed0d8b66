package record

import (
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/memo"
)

// errWrongPair means that a receipt is between other parties, or for another model.
var errWrongPair = errors.New("the receipt is for another payer, payee or model")

// Verifier checks signatures for one network. It remembers what passed, since every message repeats the same
// statements and proofs. It is safe for concurrent use.
type Verifier struct {
	network    Network
	checkEntry func(proof []byte) (peer.ID, error)

	statements, receipts, proofs checks
}

// NewVerifier returns a verifier. checkEntry returns the peer that a proof shows to be an entry.
func NewVerifier(n Network, checkEntry func(proof []byte) (peer.ID, error)) *Verifier {
	return &Verifier{network: n, checkEntry: checkEntry}
}

// Statement checks both signatures of a statement.
func (v *Verifier) Statement(s *Statement) error {
	if s.Payout == (common.Address{}) {
		return errors.New("the statement has no payout address")
	}
	hash := s.hash(v.network.Model)
	err := v.statements.once(func() error {
		key, err := s.Peer.ExtractPublicKey()
		if err != nil {
			return err
		}
		if ok, err := key.Verify(s.peerMessage(v.network), s.PeerSignature); err != nil || !ok {
			return errSignature
		}
		return v.network.verify(hash, s.Signature, s.Address)
	}, hash[:], s.Signature, s.PeerSignature)
	if err != nil {
		return fmt.Errorf("the statement of %s does not hold for this model and chain: %w", s.Peer, err)
	}
	return nil
}

// Receipt checks that a receipt passes between two parties whose statements have been checked.
// It leaves the payout address to the caller, since a payee may change it.
func (v *Verifier) Receipt(r *Receipt, payer, payee *Statement) error {
	if r.Pair != Pair(v.network.Model, payer.Peer, payee.Peer) || r.Payer != payer.Address || r.Payee != payee.Address {
		return errWrongPair
	}
	return v.receipts.once(func() error { return r.Verify(v.network.Domain) }, r.hash().Bytes(), r.Signature)
}

// Signed spares the check of a receipt that this process has just signed, and that its payee will send back.
func (v *Verifier) Signed(r *Receipt) {
	_ = v.receipts.once(func() error { return nil }, r.hash().Bytes(), r.Signature)
}

// Record checks everything in a public record.
func (v *Verifier) Record(r *Record) error {
	if !r.Shaped() {
		return errors.New("a record needs a holder and a receipt, or a flag, or a total of training")
	}
	if err := v.entry(r); err != nil {
		return err
	}
	if r.Flag != nil {
		if err := r.Flag.validate(); err != nil {
			return err
		}
		return v.network.verify(r.Flag.hash(v.network.Model, r.Entry.Peer), r.Flag.Signature, r.Entry.Address)
	}
	if t := r.Training; t != nil {
		if _, err := peer.IDFromBytes([]byte(t.Holder)); err != nil {
			return fmt.Errorf("a total of training must name a holder: %w", err)
		}
		return v.network.verify(t.hash(v.network.Model, r.Entry.Peer), t.Signature, r.Entry.Address)
	}
	if err := v.Statement(r.Holder); err != nil {
		return err
	}
	if r.Receipt.Payout != r.Holder.Payout {
		return errors.New("the receipt names a payout address that the holder did not choose")
	}
	return v.Receipt(r.Receipt, &r.Entry, r.Holder)
}

func (v *Verifier) entry(r *Record) error {
	if len(r.Proof) > MaxProof {
		return fmt.Errorf("the entry's grant is over %d bytes", MaxProof)
	}
	err := v.proofs.once(func() error {
		id, err := v.checkEntry(r.Proof)
		if err == nil && id != r.Entry.Peer {
			return errors.New("the grant is another peer's")
		}
		return err
	}, []byte(r.Entry.Peer), r.Proof)
	if err != nil {
		return fmt.Errorf("%s is not shown to be an entry: %w", r.Entry.Peer, err)
	}
	return v.Statement(&r.Entry)
}

type checks struct{ passed memo.Memo[struct{}] }

func (c *checks) once(check func() error, inputs ...[]byte) error {
	_, err := c.passed.Once(func() (struct{}, error) { return struct{}{}, check() }, inputs...)
	return err
}
