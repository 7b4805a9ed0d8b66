package transform

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// A LinkID names a link for as long as it lasts. It is public, and is hexadecimal as text.
type LinkID [16]byte

// An EpochID names one pair of ports. It is public, and is hexadecimal as text.
type EpochID [16]byte

// A Side says which end of a link a holder has.
type Side string

// The two sides of a stage.
const (
	// In faces the previous stage. It is the link's downstream end.
	In Side = "in"
	// Out faces the next stage. It is the link's upstream end, which starts rotations.
	Out Side = "out"
)

// A Secret is a seed or an epoch key. It prints, and marshals as text, as redacted.
type Secret [32]byte

// An Epoch is one end's part of a link between two rotations.
type Epoch struct {
	ID EpochID
	// Key is known to the two ends alone. It proves that a message comes from this epoch.
	Key Secret
	// Port is nil once the link has been erased.
	Port *Port
}

// An End is everything that one end of a link must keep through a crash.
type End struct {
	Link LinkID
	Side Side
	// Rotations counts the epochs before Current. It orders epochs but does not name them.
	Rotations uint64
	Current   Epoch
	// Next is an epoch that the In end has prepared and the Out end may have committed to.
	Next *Epoch
}

// Epochs returns Current, and then Next if there is one.
func (e End) Epochs() []Epoch {
	if e.Next == nil {
		return []Epoch{e.Current}
	}
	return []Epoch{e.Current, *e.Next}
}

// Erased reports whether only the epoch keys are left.
func (e End) Erased() bool { return e.Current.Port == nil }

// Validate checks that the end is well formed and that its ports, if any, have the given width.
func (e End) Validate(width int) error {
	if e.Side != In && e.Side != Out {
		return errors.New(`a link's side must be "in" or "out"`)
	}
	if e.Next != nil && (e.Side == Out || e.Next.ID == e.Current.ID || (e.Next.Port == nil) != e.Erased()) {
		return errors.New("the link's prepared epoch does not fit its current one")
	}
	for _, epoch := range e.Epochs() {
		if epoch.Port != nil && epoch.Port.width != width {
			return fmt.Errorf("the port has width %d and the model has width %d: it belongs to another model",
				epoch.Port.width, width)
		}
	}
	return nil
}

// Direction is the word for a side that people are shown.
func (s Side) Direction() string {
	switch s {
	case In:
		return "incoming"
	case Out:
		return "outgoing"
	}
	return ""
}

// Opposite returns the side of the link's other end.
func (s Side) Opposite() Side {
	if s == In {
		return Out
	}
	return In
}

// Format keeps the secret out of logs.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

// MarshalText keeps the secret out of structured logs. To store a secret, slice it.
func (Secret) MarshalText() ([]byte, error) { return []byte("[redacted]"), nil }

func (id LinkID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id LinkID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *LinkID) UnmarshalText(text []byte) error { return parseID(id[:], text) }

func (id EpochID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id EpochID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *EpochID) UnmarshalText(text []byte) error { return parseID(id[:], text) }

func parseID(id, text []byte) error {
	if len(text) != 2*len(id) {
		return fmt.Errorf("an ID has %d hexadecimal digits, not %d", 2*len(id), len(text))
	}
	_, err := hex.Decode(id, text)
	return err
}
