// Package folder is a peer's, a client's or a publisher's data folder: its files, its format version and its lock.
package folder

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/bom"
)

// version covers the names and formats of everything in a folder.
const version = 1

// A Dir is the path of a data folder. Its methods do not need its lock: every file is replaced atomically.
type Dir string

// Path returns where a file is.
func (d Dir) Path(name Name) string { return filepath.Join(string(d), string(name)) }

// Has reports whether a file exists.
func (d Dir) Has(name Name) bool {
	_, err := os.Stat(d.Path(name))
	return err == nil
}

// Read decodes a JSON file. If there is none, the error is fs.ErrNotExist.
func (d Dir) Read(name Name, value any) error {
	data, err := os.ReadFile(d.Path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(bom.Decode(data), value); err != nil {
		return d.Damaged(name, err)
	}
	return nil
}

// ReadIfPresent is Read for a file that need not exist.
func (d Dir) ReadIfPresent(name Name, value any) error {
	if err := d.Read(name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Write replaces a JSON file.
func (d Dir) Write(name Name, value any) error {
	return d.writing(func() error { return atomicfile.WriteJSON(d.Path(name), value) })
}
