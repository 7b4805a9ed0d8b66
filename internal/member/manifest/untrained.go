package manifest

import (
	"crypto/sha256"
	"errors"
	"slices"
)

// BackupKeyBytes is the size of the secret under which entries back their ledgers up.
const BackupKeyBytes = sha256.Size

// HasWeights is false in a model that is born untrained, until a revision releases some.
func (d Description) HasWeights() bool {
	return !d.Untrained || slices.ContainsFunc(d.Stages, func(s Stage) bool { return s.Shard.Bytes != 0 || s.Shard.CID.Defined() })
}

// Serves reports whether clients may ask. Without weights there is no canary, and a release's draft has yet to get its own.
func (d Description) Serves() bool { return len(d.Canary.Prompt) > 0 }

// NeedsApproval reports whether a stage's own holders decide who else may hold it. The entry's founder is the publisher,
// so its invite is approval enough.
func (d Description) NeedsApproval(stage int) bool {
	return d.Untrained && stage > 0 && d.InRing(stage) && d.Stages[stage].Custody == Invited
}

func (d Description) validateBirth() error {
	switch {
	case !d.Untrained:
		return nil
	case len(d.Blind) > 0 || slices.ContainsFunc(d.Stages, func(s Stage) bool { return s.Custody == Attested }):
		return errors.New("it is untrained, and so can have no blind or attested stage")
	case d.Config.TiedHead:
		return errors.New("it is untrained, so its head cannot be tied")
	case d.BackupKey.Validate() != nil || d.BackupKey.Bytes != BackupKeyBytes:
		return errors.New("it is untrained, and has no key for the ledger's backups")
	case !d.HasWeights() && d.Serves():
		return errors.New("it has a canary, and no weights")
	}
	return nil
}
