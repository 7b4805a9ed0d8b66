package sharestore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/transform/refresh"
)

// These work on a folder from outside, with no Store.

// Copy reads one epoch's share into memory. It changes nothing, so the folder may be in use.
func Copy(dir string, epoch refresh.Epoch) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(dir, fileName(epoch, shareExt)))
	if err != nil {
		return nil, err
	}
	_, body, err := parse(data)
	return body, err
}

// Dealt returns the file of the one share that a deal has written in a folder, and its epoch. The file travels as it is.
func Dealt(dir string) (path string, epoch refresh.Epoch, err error) {
	files, err := os.ReadDir(dir)
	if err != nil || len(files) != 1 {
		return "", epoch, errors.Join(fmt.Errorf("%s does not have just one share", dir), err)
	}
	err = epoch.UnmarshalText([]byte(strings.TrimSuffix(files[0].Name(), shareExt)))
	return filepath.Join(dir, files[0].Name()), epoch, err
}

// Adopt moves such a file into a folder that no Store has open. Open checks it.
func Adopt(dir, path string, epoch refresh.Epoch) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.Rename(path, filepath.Join(dir, fileName(epoch, shareExt)))
}
