// Package hub finds a model's files, in a folder or on Hugging Face.
package hub

import (
	"context"
	"errors"
)

// Fetch returns the folder that holds a model, downloading it if need be.
func Fetch(ctx context.Context, nameOrFolder string, progress func(file string, done, total int64)) (dir string, err error) {
	return "", errors.ErrUnsupported
}
