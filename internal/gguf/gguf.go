// Package gguf writes and reads the part of GGUF version 3 that shards use:
// little-endian files of scalar metadata, vectors and matrices.
package gguf

import "fmt"

const (
	magic   = "GGUF"
	version = 3

	// Alignment is the multiple of bytes at which each tensor starts.
	Alignment    = 32
	alignmentKey = "general.alignment"

	maxTensors  = 1 << 15
	maxMetadata = 1 << 10
	maxString   = 1<<16 - 1
	maxName     = 63 // llama.cpp's limit on a tensor's name
	maxDim      = 1 << 24
)

// GGUF's codes for the types of metadata values.
const (
	valueUint32  = 4
	valueFloat32 = 6
	valueString  = 8
)

// Type is a tensor's number format, numbered as in ggml.
type Type uint32

// The supported formats.
const (
	F32  Type = 0
	F16  Type = 1
	Q4_0 Type = 2 //nolint:revive // GGUF's name for it
	Q8_0 Type = 8 //nolint:revive // GGUF's name for it
)

// A Q8_0 block is an f16 scale followed by Q8BlockLen signed bytes.
const (
	Q8BlockLen   = 32
	Q8BlockBytes = 2 + Q8BlockLen
)

// A Q4_0 block is an f16 scale followed by Q4BlockLen nibbles.
const (
	Q4BlockLen   = 32
	Q4BlockBytes = 2 + Q4BlockLen/2
)

func (t Type) String() string {
	switch t {
	case F32:
		return "f32"
	case F16:
		return "f16"
	case Q4_0:
		return "q4_0"
	case Q8_0:
		return "q8_0"
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// RowBytes returns the size of a row of cols numbers, or 0 if the type is unknown or cannot hold such a row.
func (t Type) RowBytes(cols int) int {
	switch {
	case t == F32:
		return 4 * cols
	case t == F16:
		return 2 * cols
	case t == Q4_0 && cols%Q4BlockLen == 0:
		return cols / Q4BlockLen * Q4BlockBytes
	case t == Q8_0 && cols%Q8BlockLen == 0:
		return cols / Q8BlockLen * Q8BlockBytes
	}
	return 0
}

// Info describes a row-major matrix. A vector has one row.
type Info struct {
	Name       string
	Type       Type
	Rows, Cols int
}

// Size returns the tensor's size in bytes, without padding.
func (i Info) Size() int64 { return int64(i.Rows) * int64(i.Type.RowBytes(i.Cols)) }

func (i Info) validate() error {
	switch {
	case i.Name == "" || len(i.Name) > maxName:
		return fmt.Errorf("tensor name %.80q must have 1 to %d bytes", i.Name, maxName)
	case i.Rows < 1 || i.Rows > maxDim || i.Cols < 1 || i.Cols > maxDim:
		return fmt.Errorf("tensor %q must have 1 to %d rows and columns", i.Name, maxDim)
	case i.Type.RowBytes(i.Cols) == 0:
		return fmt.Errorf("tensor %q has rows of %d numbers in %v, which is not supported", i.Name, i.Cols, i.Type)
	}
	return nil
}

func padding(size int64) int64 { return -size & (Alignment - 1) }
