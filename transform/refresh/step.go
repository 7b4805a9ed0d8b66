package refresh

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
)

// A Seed is the secret of one refresh: seat i adds i times its expansion. No verb of fmt shows it.
type Seed [32]byte

// Format hides the seed.
func (Seed) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(secret)") }

// A Step is a refresh that has not been committed: the record of the new epoch, and the seed that leads to it.
type Step struct {
	Record Record `json:"record"`
	Seed   Seed   `json:"seed"`
}

// MarshalJSON gives the seed in hexadecimal.
func (s Seed) MarshalJSON() ([]byte, error) {
	return append(hex.AppendEncode([]byte{'"'}, s[:]), '"'), nil
}

// UnmarshalText reads what MarshalJSON wrote.
func (s *Seed) UnmarshalText(text []byte) error { return unhex(s[:], text) }

// NewStep seals a record and its seed with the entries' secret.
func NewStep(record Record, seed Seed, secret []byte) Step {
	s := Step{record, seed}
	s.Record.Seal = s.seal(secret)
	return s
}

func (s Step) seal(secret []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write(s.Record.appendUnsealed(nil))
	mac.Write(s.Seed[:])
	return mac.Sum(nil)
}

// isSealed reports whether an entry made the step. A holder could otherwise have its own seed passed on, under a record
// that does not list it.
func (s Step) isSealed(secret []byte) bool { return hmac.Equal(s.Record.Seal, s.seal(secret)) }
