package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/base/bom"
)

// ErrNotPlain is the error for a line that fails IsPlain.
var ErrNotPlain = errors.New("it is binary data, or text in another encoding; save it as UTF-8")

// IsPlain reports whether s is UTF-8, and has no NUL, as UTF-16 without its mark would.
func IsPlain(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// NewPlainReader reads a file as an editor may have saved it: in UTF-8, or in UTF-16 with a byte order mark. Every line ending becomes "\n".
func NewPlainReader(r io.Reader) io.Reader { return &unixLines{r: bom.NewReader(r)} }

// Plain is NewPlainReader for a whole file, all of which must be text. The name is for the error.
func Plain(name string, data []byte) (string, error) {
	decoded, _ := io.ReadAll(NewPlainReader(bytes.NewReader(data))) // Such a reader never fails.
	plain, number := string(decoded), 0
	for line := range strings.Lines(plain) {
		if number++; !IsPlain(line) {
			return "", fmt.Errorf("%s, line %d: %w", name, number, ErrNotPlain)
		}
	}
	return plain, nil
}

type unixLines struct {
	r       io.Reader
	afterCR bool
}

func (u *unixLines) Read(p []byte) (int, error) {
	n, err := u.r.Read(p)
	kept := p[:0]
	for _, b := range p[:n] {
		if b == '\r' {
			kept = append(kept, '\n')
		} else if b != '\n' || !u.afterCR {
			kept = append(kept, b)
		}
		u.afterCR = b == '\r'
	}
	return len(kept), err
}
