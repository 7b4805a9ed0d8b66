package versions

import (
	"errors"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/signed"
)

// A RecoveryKey is the public key to which holders seal their pieces. The publisher signs it apart from the manifest, so that a model can be given one later.
type RecoveryKey struct {
	Model cid.Cid `json:"model"`
	Key   []byte  `json:"key"`
}

// Domain implements signed.Statement.
func (RecoveryKey) Domain() string { return "gimbal/recovery-key/1" }

// RecoveryKey returns nil while this peer knows of none.
func (c *Catalogue) RecoveryKey() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.key
}

// LostPieceRemedy is for a piece that no holder has. Without a recovery key, there are no sealed copies.
func (c *Catalogue) LostPieceRemedy() string {
	if c.RecoveryKey() == nil {
		return "have the version tuned again with --replace"
	}
	return "have the publisher restore the piece with `peernode recover --versions`"
}

// SetRecoveryKey takes the publisher's statement. A model has only one, since its seed never changes.
// One that was born untrained has none: whoever had it could have a shard passed off as a piece, and sealed to it.
func (c *Catalogue) SetRecoveryKey(value signed.Value[RecoveryKey]) (changed bool, err error) {
	if len(value.Payload) == 0 || c.model.Untrained || c.RecoveryKey() != nil {
		return false, nil
	}
	statement, err := value.Open(c.model.Publisher)
	if err != nil {
		return false, err
	}
	if !statement.Model.Equals(c.model.CID) {
		return false, errors.New("the recovery key is of another model")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.key, c.signedKey = statement.Key, value
	return true, nil
}
