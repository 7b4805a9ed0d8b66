package node

import (
	"errors"
	"os"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/ledger/backup"
)

// keepBackups gives an entry's ledger the secret that only entries have, which is the same under every revision.
func (n *Node) keepBackups(r *revision.Revision) error {
	key, err := n.backupKey(r)
	if err != nil {
		return err
	}
	revisions.ServeBackupKey(n.host, n.self.Manifest, key)
	return n.ledger.KeepBackups(key)
}

func (n *Node) backupKey(r *revision.Revision) ([]byte, error) {
	if r.Weights != "" || r.Manifest.Untrained {
		return os.ReadFile(n.dir.Path(folder.BackupKey))
	}
	shard, err := os.Open(n.dir.Path(folder.Shard))
	if err != nil {
		return nil, err
	}
	key, err := backup.Key(shard)
	return key, errors.Join(err, shard.Close())
}

// saveBackupKey comes before an entry's first shard is replaced by a release, which the publisher brings no files for.
func (n *Node) saveBackupKey() error {
	if !n.self.IsEntry() || n.dir.Has(folder.BackupKey) {
		return nil
	}
	key, err := n.backupKey(n.inForce())
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(n.dir.Path(folder.Revised), 0o700), atomicfile.Write(n.dir.Path(folder.BackupKey), key, 0o600))
}
