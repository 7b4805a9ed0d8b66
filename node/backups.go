package node

import (
	"errors"
	"os"

	"github.com/gimbal/gimbal/internal/member/folder"
)

// keepBackups gives an entry's ledger the secret that only entries have.
func (n *Node) keepBackups() error {
	shard, err := os.Open(n.dir.Path(folder.Shard))
	if err != nil {
		return err
	}
	return errors.Join(n.ledger.KeepBackups(shard), shard.Close())
}
