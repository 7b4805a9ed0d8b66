//go:build linux || darwin

package store

import (
	"fmt"
	"syscall"
)

// checkRoom keeps Badger off a full disk: it writes sparse files through a memory map, where no space is a fatal signal.
func checkRoom(dir string) error {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 || disk.Bavail >= MinRoom/max(uint64(disk.Bsize), 1) {
		return nil
	}
	return fmt.Errorf("%w; free some disk space, since the ledger needs %d MiB to spare", syscall.ENOSPC, MinRoom>>20)
}
