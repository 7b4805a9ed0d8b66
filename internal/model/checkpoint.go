package model

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// Checkpoint is an open model. Whatever the file, its tensors have llama.cpp's names, and their rows are in transformers' order.
type Checkpoint struct {
	Config Config
	// Quantised names the lossy formats that its weights are stored in, if any.
	Quantised []string

	tensors map[string]stored
	files   []io.Closer
}

// Open takes a GGUF file or a folder in Hugging Face's layout. It checks that the
// model is supported, and has exactly the tensors that its settings imply.
func Open(path string) (*Checkpoint, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return openGGUF(path)
	}
	return openFolder(path)
}

// Close closes the files.
func (c *Checkpoint) Close() error {
	var errs []error
	for _, file := range c.files {
		errs = append(errs, file.Close())
	}
	c.files = nil
	return errors.Join(errs...)
}

// Read fills dst from one of Config.Tensors, starting at a row-major offset, and refuses numbers
// that are not finite. It is safe for concurrent use.
func (c *Checkpoint) Read(name string, offset int64, dst []float32) error {
	t, found := c.tensors[name]
	if !found || offset < 0 || offset > (Weight{Shape: t.shape}).Len()-int64(len(dst)) {
		return fmt.Errorf("the model has no tensor %s with %d elements from %d on", name, len(dst), offset)
	}
	if err := t.read(offset, dst); err != nil {
		return fmt.Errorf("tensor %s: %w", t.name, err)
	}
	return nil
}
