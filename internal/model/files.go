package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// maxJSON bounds config.json, an index and a safetensors header. Llama 3.1 405B's index has 94 kB.
const maxJSON = 16 << 20

const lfsPrefix = "version https://git-lfs"

var errLFSPointer = errors.New("this is a git-lfs pointer, not the file itself; run `git lfs pull` in the model's folder")

// openRegular refuses anything else before opening it, since opening a pipe would block.
func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%q is not a regular file; download the model again", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

func readSmallFile(path string) ([]byte, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if size > maxJSON {
		return nil, fmt.Errorf("%s has %d bytes, over the limit of %d; download the model again", path, size, maxJSON)
	}
	return io.ReadAll(io.LimitReader(file, maxJSON))
}

func decodeJSON(data []byte, v any) error {
	if bytes.HasPrefix(data, []byte(lfsPrefix)) {
		return errLFSPointer
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), v); err != nil {
		return fmt.Errorf("%w; correct the JSON or download the model again", err)
	}
	return nil
}
