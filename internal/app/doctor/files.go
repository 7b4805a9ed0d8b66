package doctor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
)

// checkLists looks at the files that their owner mends by itself, and returns what would stop it even so.
func checkLists(dir folder.Dir, self folder.Membership, about *Folder) (err error) {
	note := func(failure error) {
		if errors.Is(failure, folder.ErrDamaged) {
			about.Mendable = append(about.Mendable, failure)
		} else {
			err = cmp.Or(err, failure)
		}
	}
	for _, name := range []folder.Name{folder.Peers, folder.Neighbours, folder.Isolated} {
		note(dir.ReadIfPresent(name, new(json.RawMessage)))
	}
	note(checkRevocations(dir, self))
	_, revisionsErr := revisions.Read(dir, self.Manifest)
	note(revisionsErr)
	_, approvalsErr := approvals.Read(dir, self.Manifest)
	note(approvalsErr)
	about.Lapses = dir.Lapses()
	return cmp.Or(err, dir.ReadIfPresent(folder.Settings, new(map[string][]string)), dir.ReadIfPresent(folder.Tuning, new(map[string]json.RawMessage)))
}

func checkRevocations(dir folder.Dir, self folder.Membership) error {
	var list []signed.Value[custody.Revocation]
	if err := dir.ReadIfPresent(folder.Revocations, &list); err != nil {
		return err
	}
	var revoked custody.Revocations
	for _, value := range list {
		if _, err := revoked.Add(self.Manifest, value); err != nil {
			return dir.Damaged(folder.Revocations, err)
		}
	}
	if revoked.Covers(self.Member) {
		return custody.ErrRevoked
	}
	return nil
}

// checkDownloads returns what is damaged of a holder's shard and tokenizer, and notes what is yet to come.
func checkDownloads(dir folder.Dir, self folder.Membership, disk *Disk) (damage error) {
	files := transfer.Files(revisions.InForce(dir, self.Manifest), self.Stage)
	if state, err := revisions.Read(dir, self.Manifest); err == nil {
		for _, pending := range transfer.Files(state.Latest(), self.Stage) {
			if !slices.ContainsFunc(files, func(f transfer.File) bool { return f.Name == pending.Name }) {
				files = append(files, pending)
			}
		}
	}
	for _, f := range files {
		switch err := transfer.Check(dir.Path(f.Name), f.Content); {
		case errors.Is(err, fs.ErrNotExist):
			disk.Download += f.Content.Bytes
			if part, err := os.Stat(transfer.PartPath(dir.Path(f.Name))); err == nil {
				disk.Download -= min(part.Size(), f.Content.Bytes)
			}
		case errors.Is(err, folder.ErrDamaged):
			damage = cmp.Or(damage, fmt.Errorf("%w; start the peer again, and it fetches the bad parts from another holder of its stage", err))
		default:
			damage = cmp.Or(damage, err)
		}
	}
	return damage
}
