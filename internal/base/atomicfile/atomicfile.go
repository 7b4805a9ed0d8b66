// Package atomicfile replaces files so that a crash or a full disk leaves the old content or the new, never a mix.
package atomicfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Write replaces the file at path with data, and returns once both are on disk.
// One writer at a time may use a path: its temporary name is fixed, so that crashes leave no pile of leftovers.
func Write(path string, data []byte, perm fs.FileMode) error {
	return WriteParts(path, [][]byte{data}, perm)
}

// WriteParts is Write for data that is too large to join in memory.
func WriteParts(path string, parts [][]byte, perm fs.FileMode) error {
	if err := replace(path, parts, perm, true); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteJSON is Write for a value that only its owner may read.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return Write(path, append(data, '\n'), 0o600)
}

// WriteUnsynced is Write for a file that is rewritten often and that a power cut may lose.
func WriteUnsynced(path string, data []byte, perm fs.FileMode) error {
	return replace(path, [][]byte{data}, perm, false)
}

// SyncDir makes the renames in a directory durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" { // It cannot sync a directory, so rename writes through instead.
		return nil
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func replace(path string, parts [][]byte, perm fs.FileMode, sync bool) error {
	temporary := path + ".tmp"
	_ = os.Remove(temporary) // A leftover would keep its own permissions, or be a link to somewhere else.
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return fmt.Errorf("saving %s: %w", path, err)
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		_, err = file.Write(parts[i])
	}
	if err == nil && sync {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
		return fmt.Errorf("saving %s: %w", path, err)
	}
	return nil
}
