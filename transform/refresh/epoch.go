// Package refresh holds the rules by which the shares of a blind stage are refreshed, handed to joiners and repaired.
// It does no I/O. docs/internals/refresh.md describes the protocol.
//
// One rule keeps a stage alive without any agreement among entries. Epochs are totally ordered, and a holder erases one
// only when told of a later one that all three seats have saved. So the latest such epoch is never erased.
package refresh

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	// Seats is the number of seats in a blind stage. They are numbered from 1.
	Seats = model.Seats
	// MaxHolders bounds the holders of one seat that take part. Any more wait for a place.
	MaxHolders = 32

	maxPeerID = 48 // bytes; libp2p makes none above 44
)

// An Epoch names three shares that fit together. It is a time, by which epochs are ordered, and the hash of a Record.
// The zero value is no epoch.
type Epoch [24]byte

// Compare orders epochs, from the earliest.
func (e Epoch) Compare(other Epoch) int { return bytes.Compare(e[:], other[:]) }

// IsZero reports whether it is no epoch.
func (e Epoch) IsZero() bool { return e == Epoch{} }

// String is a short name for people.
func (e Epoch) String() string { return hex.EncodeToString(e[8:12]) }

// MarshalText gives the whole epoch, in hexadecimal.
func (e Epoch) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, e[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (e *Epoch) UnmarshalText(text []byte) error { return unhex(e[:], text) }

func unhex(dst, text []byte) error {
	if len(text) == 2*len(dst) {
		if _, err := hex.Decode(dst, text); err == nil {
			return nil
		}
	}
	return errors.New("not hexadecimal of the right length") // The text may be a secret.
}

// A Deal is one sharing of the weights, by publish, update or recover. It is the root of a tree of epochs.
type Deal [16]byte

// MarshalText gives the deal in hexadecimal.
func (d Deal) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (d *Deal) UnmarshalText(text []byte) error { return unhex(d[:], text) }

// A Holder is a peer at one seat. A key that comes back with a grant for another seat is another holder.
type Holder struct {
	ID   peer.ID `json:"id"`
	Seat int     `json:"seat"`
}

// A Record describes an epoch. It holds no secret, and is stored with each share.
type Record struct {
	Deal Deal `json:"deal"`
	// Refreshes counts those since the deal, and From is the epoch before the last of them.
	Refreshes uint64 `json:"refreshes"`
	From      Epoch  `json:"from,omitzero"`
	// Time is in Unix milliseconds, and later than From's.
	Time uint64 `json:"time"`
	// Holders are the only ones that may be given the epoch's seed or a share of it.
	Holders []Holder `json:"holders"`
	// Seal shows that an entry made the record, and for which seed.
	Seal []byte `json:"seal,omitempty"`
}

// NewDeal makes the record of a deal's first epoch, which all three shares must be stored with. holders are those of all
// three seats to whom the shares go. If they are not known, the entry refreshes as soon as each seat has its share.
func NewDeal(holders []Holder, now time.Time, rand io.Reader) (Record, error) {
	r := Record{Time: uint64(max(now.UnixMilli(), 0)), Holders: slices.Clone(holders)}
	if _, err := io.ReadFull(rand, r.Deal[:]); err != nil {
		return Record{}, err
	}
	return r, r.Check()
}

// Epoch returns the epoch that the record describes.
func (r Record) Epoch() (e Epoch) {
	hash := sha256.Sum256(append(r.appendUnsealed(make([]byte, 0, 512)), r.Seal...))
	binary.BigEndian.PutUint64(e[:], r.Time)
	copy(e[8:], hash[:])
	return e
}

func (r Record) appendUnsealed(data []byte) []byte {
	data = append(append(append(data, "gimbal epoch"...), r.Deal[:]...), r.From[:]...)
	for _, number := range []uint64{r.Refreshes, r.Time, uint64(len(r.Holders))} {
		data = binary.BigEndian.AppendUint64(data, number)
	}
	for _, h := range r.Holders {
		data = append(append(data, byte(h.Seat), byte(len(h.ID))), h.ID...)
	}
	return data
}

// Lists reports whether a holder may know the epoch.
func (r Record) Lists(h Holder) bool { return slices.Contains(r.Holders, h) }

// Check refuses a record that no publisher or entry would make.
func (r Record) Check() error {
	switch {
	case len(r.Holders) > Seats*MaxHolders || len(r.Seal) > sha256.Size,
		slices.ContainsFunc(r.Holders, func(h Holder) bool { return len(h.ID) > maxPeerID }):
		return errors.New("an epoch's record is too long")
	case slices.ContainsFunc(r.Holders, func(h Holder) bool { return h.Seat < 1 || h.Seat > Seats }):
		return errors.New("an epoch's record names no such seat")
	case !r.From.IsZero() && r.Time <= binary.BigEndian.Uint64(r.From[:]):
		return errors.New("an epoch is not later than the one before it")
	}
	return nil
}

// A View says whom an entry may ask for products now. Each holder has a verified share of the epoch.
// Either every seat has a holder, or the epoch is zero and none has.
type View struct {
	Epoch   Epoch
	Holders [Seats][]peer.ID // those of seat 1 first
}
