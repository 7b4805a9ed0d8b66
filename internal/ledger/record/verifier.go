package record

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"
)

// ErrWrongPair means that a receipt is between other parties, or for another model.
var ErrWrongPair = errors.New("the receipt is for another payer, payee or model")

const rememberedChecks = 8192

// Verifier checks signatures for one network. It remembers what passed, since every message repeats the same
// statements and proofs. It is safe for concurrent use.
type Verifier struct {
	network    Network
	checkEntry func(proof []byte) (peer.ID, error)

	mu     sync.Mutex
	passed map[[sha256.Size]byte]bool
}

// NewVerifier returns a verifier. checkEntry returns the peer that a proof shows to be an entry.
func NewVerifier(n Network, checkEntry func(proof []byte) (peer.ID, error)) *Verifier {
	return &Verifier{network: n, checkEntry: checkEntry, passed: map[[sha256.Size]byte]bool{}}
}

// Statement checks both signatures of a statement.
func (v *Verifier) Statement(s *Statement) error {
	if s.Payout == (common.Address{}) {
		return errors.New("the statement has no payout address")
	}
	hash := s.hash(v.network.Model)
	err := v.once('s', func() error {
		key, err := s.Peer.ExtractPublicKey()
		if err != nil {
			return err
		}
		if ok, err := key.Verify(s.peerMessage(v.network), s.PeerSignature); err != nil || !ok {
			return ErrSignature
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
		return ErrWrongPair
	}
	return v.once('r', func() error { return r.Verify(v.network.Domain) }, r.hash().Bytes(), r.Signature)
}

// Record checks everything in a public record.
func (v *Verifier) Record(r *Record) error {
	if !r.Shaped() {
		return errors.New("a record needs either a holder and a receipt, or a flag")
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
	err := v.once('p', func() error {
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

// once runs a check unless one of this kind has already passed on the same inputs.
func (v *Verifier) once(kind byte, check func() error, inputs ...[]byte) error {
	name := []byte{kind}
	for _, input := range inputs {
		sum := sha256.Sum256(input)
		name = append(name, sum[:]...)
	}
	key := sha256.Sum256(name)
	v.mu.Lock()
	passed := v.passed[key]
	v.mu.Unlock()
	if passed {
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.passed) >= rememberedChecks {
		clear(v.passed)
	}
	v.passed[key] = true
	return nil
}
