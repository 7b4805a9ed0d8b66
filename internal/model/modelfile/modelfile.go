// Package modelfile opens the files that a model comes in, and names the ways in which a download leaves them unusable.
package modelfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gimbal/gimbal/internal/base/bom"
)

const lfsPrefix = "version https://git-lfs"

// Open returns a regular file and its size.
func Open(path string) (*os.File, int64, error) {
	info, err := os.Stat(path) // first, since opening a pipe would block
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, errors.New("it is not a regular file; download it again")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	lead := make([]byte, len(lfsPrefix))
	if _, err := file.ReadAt(lead, 0); err == nil && string(lead) == lfsPrefix {
		_ = file.Close()
		return nil, 0, errors.New("it is a git-lfs pointer, not the file itself; run `git lfs pull` in the model's folder")
	}
	return file, info.Size(), nil
}

// Read returns a text file of at most limit bytes, in UTF-8. An error names the path.
func Read(path string, limit int64) ([]byte, error) {
	file, size, err := Open(path)
	if _, named := errors.AsType[*os.PathError](err); named {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	defer func() { _ = file.Close() }()
	if size > limit {
		return nil, fmt.Errorf("%s is over the limit of %d MiB; download it again, or choose another model", path, limit>>20)
	}
	data, err := io.ReadAll(io.LimitReader(file, limit))
	return bom.Decode(data), err
}
