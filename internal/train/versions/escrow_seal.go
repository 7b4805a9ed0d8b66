package versions

import (
	"crypto/ecdh"
	"crypto/hpke"
	"errors"
	"fmt"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/transform"
)

// sealOverhead is what sealing adds: the sender's X25519 share, and the tag.
const sealOverhead = 32 + 16

// An EscrowKey opens sealed pieces. They are in RFC 9180's base mode, with X25519, HKDF-SHA256 and AES-256-GCM.
type EscrowKey struct{ private hpke.PrivateKey }

// NewEscrowKey derives the key from a publication's seed.
func NewEscrowKey(seed *transform.Secret) (EscrowKey, error) {
	material := haar.Derive(*seed, "sealed piece", 0)
	defer clear(material[:])
	private, err := hpke.DHKEM(ecdh.X25519()).DeriveKeyPair(material[:])
	return EscrowKey{private}, err
}

// Public returns what holders seal to.
func (k EscrowKey) Public() []byte { return k.private.PublicKey().Bytes() }

// info names the stage too, so that a version which lists another stage's piece cannot have it restored to the wrong holder.
func sealInfo(stage int, piece cid.Cid) []byte {
	return fmt.Appendf(nil, "gimbal/sealed-piece/1 %d %s", stage, piece)
}

func seal(public []byte, stage int, piece cid.Cid, data []byte) ([]byte, error) {
	key, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), sealInfo(stage, piece), data)
}

// errSpoilt says that a sealed copy is not of its piece. Anyone can seal anything, and only the key can tell.
var errSpoilt = errors.New("the sealed copy is not of that piece")

// Open returns the piece, or errSpoilt.
func (k EscrowKey) Open(stage int, piece cid.Cid, sealed []byte) ([]byte, error) {
	data, err := hpke.Open(k.private, hpke.HKDFSHA256(), hpke.AES256GCM(), sealInfo(stage, piece), sealed)
	if err != nil || !manifest.DescribeBytes(data).CID.Equals(piece) {
		return nil, errSpoilt
	}
	return data, nil
}
