package custody

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// MaxRevocations bounds a model's list, which every member keeps.
const MaxRevocations = 10_000

// ErrRevoked is the refusal that a revoked peer gets.
var ErrRevoked = errors.New("the publisher has revoked this key or its invite; ask for a new invite, and join with a new --dir")

// A Revocation ends a key's membership, or that of whoever has redeemed or will redeem an invite. It is for good.
type Revocation struct {
	Model cid.Cid `json:"model"`
	// ID is a peer's key or an invite's.
	ID peer.ID `json:"id"`
}

// Domain implements signed.Statement.
func (Revocation) Domain() string { return "gimbal/revocation/1" }

// Revocations is a set that only grows. The zero value is empty.
type Revocations struct {
	ids    map[peer.ID]signed.Value[Revocation]
	seen   map[string]bool // by payload
	all    []signed.Value[Revocation]
	digest [sha256.Size]byte
}

// Add checks a revocation and reports whether it is news.
func (r *Revocations) Add(m *manifest.Manifest, value signed.Value[Revocation]) (bool, error) {
	if r.seen[string(value.Payload)] { // Whole lists are exchanged, and a signature is slow to check.
		return false, nil
	}
	revocation, err := value.Open(m.Publisher)
	switch {
	case err != nil:
		return false, err
	case !revocation.Model.Equals(m.CID):
		return false, errors.New("the revocation is for another model")
	case r.Has(revocation.ID):
		return false, nil
	case len(r.all) >= MaxRevocations:
		return false, fmt.Errorf("a model can have at most %d revocations; publish it again", MaxRevocations)
	}
	if r.ids == nil {
		r.ids, r.seen = map[peer.ID]signed.Value[Revocation]{}, map[string]bool{}
	}
	r.ids[revocation.ID], r.seen[string(value.Payload)] = value, true
	r.all = append(r.all, value)
	for i, b := range sha256.Sum256([]byte(revocation.ID)) {
		r.digest[i] ^= b
	}
	return true, nil
}

// Has reports whether a key or an invite is revoked. A nil set has none.
func (r *Revocations) Has(id peer.ID) bool { return r != nil && r.ids[id].Signer != "" }

// Covers reports whether a member is revoked, by its key, by its invite, or with the holder whose earnings it spends.
func (r *Revocations) Covers(member Member) bool {
	return r.Has(member.ID) || r.Has(member.Invite) || r.Has(member.Earner)
}

// Proof returns the revocations that cover a member, to show to it.
func (r *Revocations) Proof(member Member) []signed.Value[Revocation] {
	var proof []signed.Value[Revocation]
	for _, id := range []peer.ID{member.ID, member.Invite, member.Earner} {
		if r.Has(id) {
			proof = append(proof, r.ids[id])
		}
	}
	return proof
}

// All returns the revocations in the order in which they were added.
func (r *Revocations) All() []signed.Value[Revocation] { return slices.Clone(r.all) }

// Digest is equal for equal sets, whatever their order.
func (r *Revocations) Digest() []byte { return slices.Clone(r.digest[:]) }
