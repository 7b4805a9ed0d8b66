package gguf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
)

// Metadata maps keys to values, each a uint32, a float32 or a string.
type Metadata map[string]any

// Writer streams a file. It takes the tensors' bytes in order, in pieces of any size, and adds the padding.
type Writer struct {
	w       io.Writer
	pending []Info
	written int64 // of pending[0]
}

// NewWriter writes the header, with the metadata sorted by key so that equal files have equal bytes.
func NewWriter(w io.Writer, metadata Metadata, tensors []Info) (*Writer, error) {
	header, err := encodeHeader(metadata, tensors)
	if err != nil {
		return nil, err
	}
	if _, err := w.Write(header); err != nil {
		return nil, err
	}
	return &Writer{w: w, pending: tensors}, nil
}

func (w *Writer) Write(p []byte) (int, error) {
	done := 0
	for done < len(p) {
		if len(w.pending) == 0 {
			return done, errors.New("more data than the GGUF header declares")
		}
		size := w.pending[0].Size()
		n, err := w.w.Write(p[done:][:min(int64(len(p)-done), size-w.written)])
		done += n
		w.written += int64(n)
		if err != nil {
			return done, err
		}
		if w.written == size {
			w.pending, w.written = w.pending[1:], 0
			if _, err := w.w.Write(make([]byte, padding(size))); err != nil {
				return done, err
			}
		}
	}
	return done, nil
}

// Close checks that every tensor was written. It leaves the underlying writer open.
func (w *Writer) Close() error {
	if len(w.pending) > 0 {
		return fmt.Errorf("tensor %q was not written in full", w.pending[0].Name)
	}
	return nil
}

func encodeHeader(metadata Metadata, tensors []Info) ([]byte, error) {
	b := binary.LittleEndian.AppendUint32([]byte(magic), version)
	b = binary.LittleEndian.AppendUint64(b, uint64(len(tensors)))
	b = binary.LittleEndian.AppendUint64(b, uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		b = appendString(b, key)
		switch v := metadata[key].(type) {
		case uint32:
			b = appendUint32s(b, valueUint32, v)
		case float32:
			b = appendUint32s(b, valueFloat32, math.Float32bits(v))
		case string:
			b = appendString(appendUint32s(b, valueString), v)
		default:
			return nil, fmt.Errorf("metadata %q has the unsupported type %T", key, v)
		}
	}
	var offset int64
	for _, t := range tensors {
		if err := t.validate(); err != nil {
			return nil, err
		}
		b = appendInfo(b, t, offset)
		offset += t.Size() + padding(t.Size())
	}
	return append(b, make([]byte, padding(int64(len(b))))...), nil
}

func appendInfo(b []byte, t Info, offset int64) []byte {
	dims := []int{t.Cols, t.Rows} // GGUF lists the innermost first
	if t.Stacked > 0 {
		dims = []int{t.Cols, t.Rows / t.Stacked, t.Stacked}
	} else if t.Rows == 1 {
		dims = dims[:1]
	}
	b = appendUint32s(appendString(b, t.Name), uint32(len(dims)))
	for _, dim := range dims {
		b = binary.LittleEndian.AppendUint64(b, uint64(dim))
	}
	return binary.LittleEndian.AppendUint64(appendUint32s(b, uint32(t.Type)), uint64(offset))
}

func appendString(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(s))), s...)
}

func appendUint32s(b []byte, values ...uint32) []byte {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, v)
	}
	return b
}
