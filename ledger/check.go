package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/gimbal/gimbal/ledger/store"
)

// Check returns what is damaged in a data folder's ledger, with what to do. It changes nothing, and the peer may be running.
func Check(dir string) error {
	key, keyErr := store.CheckKey(dir)
	if key == nil {
		return keyErr
	}
	snapshot, snapshotErr := readSnapshotFile(dir)
	_, databaseErr := store.Read(dir, snapshot.Saved)
	if errors.Is(snapshotErr, fs.ErrNotExist) {
		snapshotErr = nil
	}
	err := cmp.Or(databaseErr, keyErr, snapshotErr)
	if errors.Is(err, store.ErrDamaged) {
		return fmt.Errorf("%w; start or restart the peer or client that uses the folder, and it rebuilds the ledger by itself", err)
	}
	return err
}
