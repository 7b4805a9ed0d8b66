package folder

import (
	"errors"
	"fmt"
	"os"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
)

// ErrRetired is why a folder that has left cannot serve.
var ErrRetired = errors.New("it has left for good, and its shard and ports are erased; to serve again, join with a new invite and a new --dir")

// Retire marks the folder as one that has left. It comes before Erase, so that a crash between the two leaves no half of a holder.
func (d Dir) Retire() error { return atomicfile.Write(d.Path(retiredFile), nil, 0o600) }

// IsRetired reports whether the folder has left.
func (d Dir) IsRetired() bool { return d.Has(retiredFile) }

// Erase removes every part of the model. The ledger stays, since its receipts may yet be redeemed. The caller has the lock.
func (d Dir) Erase() error {
	var err error
	for _, name := range []Name{Links, Shares, Shard, Shard + ".part", Pieces, Sealed, Copies, SpareCopies, Draft, Drafter, Drafter + ".tmp", Release, Revised, Rounds} {
		err = errors.Join(err, os.RemoveAll(d.Path(name)))
	}
	if err = errors.Join(err, atomicfile.SyncDir(string(d))); err != nil {
		return fmt.Errorf("%s has left, but is not wholly erased (%w); mend that, and run `peernode leave` again", d, err)
	}
	return nil
}
