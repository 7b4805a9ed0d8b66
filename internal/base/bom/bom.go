// Package bom is the one place that knows of byte order marks, which editors and shells on Windows put before text.
package bom

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode drops a leading mark, and converts to UTF-8 if the mark was UTF-16's. Other bytes are left as they are.
func Decode(data []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // It cannot fail: bad UTF-16 becomes U+FFFD.
	return decoded
}

// NewReader is Decode for a stream.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
