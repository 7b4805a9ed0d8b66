//go:build linux || darwin

package store

import (
	"fmt"
	"syscall"
)

// minRoom covers a memtable, its log and a small compaction.
const minRoom = 4 << 20

// checkRoom keeps Badger off a full disk: it writes sparse files through a memory map, where no space is a fatal signal.
func checkRoom(dir string) error {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 || disk.Bavail >= minRoom/max(uint64(disk.Bsize), 1) {
		return nil
	}
	return fmt.Errorf("%w; free some disk space, since the ledger needs %d MiB to spare", syscall.ENOSPC, minRoom>>20)
}
