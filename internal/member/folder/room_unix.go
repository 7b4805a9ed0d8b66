//go:build linux || darwin || freebsd

package folder

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Free returns how many bytes this user may still write to the folder's disk.
func (d Dir) Free() (int64, error) {
	var disk unix.Statfs_t
	switch err := unix.Statfs(string(d), &disk); {
	case err != nil:
		return 0, err
	case disk.Blocks == 0:
		return 0, errors.New("the file system does not tell its size")
	case disk.Files > 0 && disk.Ffree == 0:
		return 0, nil
	}
	return int64(disk.Bavail) * int64(disk.Bsize), nil //nolint:unconvert // The fields' types vary with the system.
}
