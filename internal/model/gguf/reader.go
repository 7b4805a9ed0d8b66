package gguf

import (
	"errors"
	"fmt"
)

// errTruncated reports a file that ends before its header says it does.
var errTruncated = errors.New("the GGUF file is truncated")

// reader keeps its first error, after which every read gives zero.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

func (r *reader) take(n int64) []byte {
	if n > int64(len(r.rest)) {
		r.fail(errTruncated)
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) unsigned(size int64) (n uint64) {
	for i, b := range r.take(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func (r *reader) uint32() uint32 { return uint32(r.unsigned(4)) }

func (r *reader) uint64() uint64 { return r.unsigned(8) }

func (r *reader) bounded(what string, limit uint64) int {
	n := r.uint64()
	if n > limit {
		r.fail(fmt.Errorf("the %s is %d, over the limit of %d", what, n, limit))
		return 0
	}
	return int(n)
}

func (r *reader) string() string {
	return string(r.take(int64(r.bounded("length of a string", maxString))))
}

func (r *reader) newKey(earlier map[string]any) string {
	key := r.string()
	if _, seen := earlier[key]; seen {
		r.fail(fmt.Errorf("metadata %.80q appears twice", key))
	}
	return key
}

// info counts the dimensions after the first as rows.
func (r *reader) info(maxDims uint32) Info {
	info := Info{Name: r.string(), Rows: 1}
	dims := r.uint32()
	if dims < 1 || dims > maxDims {
		r.fail(fmt.Errorf("tensor %.80q has %d dimensions, and may have 1 to %d", info.Name, dims, maxDims))
		return info
	}
	info.Cols = r.bounded("number of columns", maxDim)
	for dim := uint32(2); dim <= dims; dim++ {
		size := r.bounded("number of rows", maxDim)
		if info.Rows = min(info.Rows*size, maxDim); dim == 3 {
			info.Stacked = size
		}
	}
	info.Type = Type(r.uint32())
	return info
}
