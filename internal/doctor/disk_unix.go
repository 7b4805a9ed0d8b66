//go:build linux || darwin || freebsd

package doctor

import "golang.org/x/sys/unix"

func freeBytes(path string) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(path, &disk)
	return int64(disk.Bavail) * int64(disk.Bsize), err //nolint:unconvert // The fields' types vary with the system.
}
