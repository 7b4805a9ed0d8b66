// Package gguf handles little-endian GGUF files. NewWriter and Parse keep to the
// part that shards use: scalar metadata, vectors, matrices and stacks of them.
// Open reads the models that llama.cpp's tools write.
package gguf

import "fmt"

const (
	magic   = "GGUF"
	version = 3

	// usualAlignment is the multiple of bytes at which each tensor starts: always in a shard, and by default in a model.
	usualAlignment = 32
	alignmentKey   = "general.alignment"

	maxTensors  = 1 << 15
	maxMetadata = 1 << 10
	maxString   = 1<<16 - 1
	maxName     = 63 // llama.cpp's limit on a tensor's name
	maxDim      = 1 << 24
)

// GGUF's codes for the types of metadata values.
const (
	valueUint8 = iota
	valueInt8
	valueUint16
	valueInt16
	valueUint32
	valueInt32
	valueFloat32
	valueBool
	valueString
	valueArray
	valueUint64
	valueInt64
	valueFloat64
)

// Info describes a row-major matrix. A vector has one row.
type Info struct {
	Name       string
	Type       Type
	Rows, Cols int
	// Stacked, unless 0, is how many matrices share the rows evenly: the tensor's third dimension.
	Stacked int
}

// Size returns the tensor's size in bytes, without padding.
func (i Info) Size() int64 { return int64(i.Rows) * int64(i.Type.RowBytes(i.Cols)) }

func (i Info) validate() error {
	switch {
	case i.Name == "" || len(i.Name) > maxName:
		return fmt.Errorf("tensor name %.80q must have 1 to %d bytes", i.Name, maxName)
	case i.Rows < 1 || i.Rows > maxDim || i.Cols < 1 || i.Cols > maxDim:
		return fmt.Errorf("tensor %q must have 1 to %d rows and columns", i.Name, maxDim)
	case i.Stacked < 0 || i.Rows%max(i.Stacked, 1) != 0:
		return fmt.Errorf("tensor %q cannot be %d matrices", i.Name, i.Stacked)
	case i.Type.RowBytes(i.Cols) == 0:
		return fmt.Errorf("tensor %q has rows of %d numbers in %v, which is not supported", i.Name, i.Cols, i.Type)
	}
	return nil
}

func padding(size int64) int64 { return -size & (usualAlignment - 1) }
