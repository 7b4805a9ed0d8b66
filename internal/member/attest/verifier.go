package attest

import (
	"crypto/rand"
	"crypto/sha512"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

// NonceBytes is the length of a challenge.
const NonceBytes = 32

// ErrNoReport says that a peer gave no report at all, which may pass.
var ErrNoReport = errors.New("it gives no report")

// NewNonce draws a challenge.
func NewNonce() []byte {
	nonce := make([]byte, NonceBytes)
	_, _ = rand.Read(nonce) // It never fails.
	return nonce
}

// ReportData binds a report to a model, a key and some challenges. A CID and a peer ID each begin with their length.
func ReportData(m *manifest.Manifest, prover peer.ID, nonces []byte) [64]byte {
	return sha512.Sum512(slices.Concat([]byte("/gimbal/attest/1\x00"), m.CID.Bytes(), []byte(prover), nonces))
}

// A Verifier judges reports by a model's policy.
type Verifier struct {
	Manifest *manifest.Manifest
	// Roots is nil, for the vendors' own, except in tests.
	Roots *Roots
}

// Try tells a VM what others will make of its reports.
func (v Verifier) Try(machine Machine, self peer.ID) error {
	nonce := NewNonce()
	evidence, err := machine(ReportData(v.Manifest, self, nonce))
	if err != nil {
		return err
	}
	return v.Judge(evidence, nonce, self, nonce)
}

// Judge checks a report that claims to answer some nonces, which must include ours.
func (v Verifier) Judge(e Evidence, nonces []byte, prover peer.ID, nonce []byte) error {
	for covered := range slices.Chunk(nonces, NonceBytes) {
		if slices.Equal(covered, nonce) {
			return e.verify(v.Manifest.Attestation, v.Roots, ReportData(v.Manifest, prover, nonces), time.Now())
		}
	}
	return errBinding
}
