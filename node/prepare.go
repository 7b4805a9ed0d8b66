package node

import (
	"context"
	"fmt"
	"os"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

const (
	diskFull    = "its disk is full; free some space, and it goes on by itself"
	awaitsSpace = "it is running, but cannot start to serve, since " + diskFull
)

// prepare waits for room on the disk, mends what it can of the folder, and reports whether any file is yet to be downloaded.
func (n *Node) prepare(ctx context.Context, book *p2p.Book) (lacks bool, err error) {
	if err := n.config.checkFit(n.self.Manifest, n.self.Stage); err != nil {
		return false, err
	}
	last, _ := loadStatus(n.dir) // It may have none.
	if book.Recall(n.self.ID, last.Addrs) {
		n.config.Log.Warn("the address book was lost, so this peer waits on its last ports for the others; if none comes, start it with --peer")
	}
	if last.Running { // It would pass for this run's.
		_ = os.Remove(n.dir.Path(folder.Status))
	}
	if err := n.awaitRoom(ctx); err != nil {
		return false, err
	}
	if n.self.IsEntry() {
		if err := join.OpenBindings(n.dir); err != nil {
			return false, err
		}
	}
	if err := n.openRevisions(); err != nil {
		return false, err
	}
	missing, err := n.checkFiles(n.inForce())
	return len(missing) > 0, err
}

// awaitRoom comes before the ledger opens, which it cannot on a full disk.
func (n *Node) awaitRoom(ctx context.Context) error {
	if n.dir.IsFull() {
		n.config.Log.Warn(awaitsSpace, "dir", n.dir)
	}
	for n.dir.IsFull() {
		if !backoff.Sleep(ctx, statusPeriod, nil) {
			return fmt.Errorf("the disk of %s was still full: %w", n.dir, ctx.Err())
		}
	}
	return nil
}
