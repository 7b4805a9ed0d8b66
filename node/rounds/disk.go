package rounds

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
)

// disk is a diloco.Disk in a directory, which is made at the first write.
type disk string

func (d disk) Read(name string, offset, length int) (data []byte, err error) {
	file, err := os.Open(filepath.Join(string(d), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if length < 0 {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		length = int(info.Size())
	}
	data = make([]byte, length)
	if _, err := file.ReadAt(data, int64(offset)); err != nil {
		return nil, err
	}
	return data, nil
}

func (d disk) Write(name string, parts ...[]byte) error {
	if _, err := os.Stat(string(d)); err != nil {
		parent := filepath.Dir(string(d))
		if err := errors.Join(os.MkdirAll(string(d), 0o700), atomicfile.SyncDir(parent), atomicfile.SyncDir(filepath.Dir(parent))); err != nil {
			return err
		}
	}
	return atomicfile.WriteParts(filepath.Join(string(d), name), parts, 0o600)
}
