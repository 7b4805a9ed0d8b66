package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Limits on the parts of a record, in bytes.
const (
	MaxProof  = 4096
	maxReason = 200
)

// Record is one public, self-contained claim by an entry: Holder and Receipt, or Flag, or Training.
// A receipt from an entry to itself is its self-reported own work. A record is never changed once made.
type Record struct {
	Entry    Statement  `json:"entry"`
	Proof    []byte     `json:"proof"` // the entry's grant
	Holder   *Statement `json:"holder,omitempty"`
	Receipt  *Receipt   `json:"receipt,omitempty"`
	Flag     *Flag      `json:"flag,omitempty"`
	Training *Training  `json:"training,omitempty"`
}

// Flag is an entry's word that its audits have isolated a holder.
type Flag struct {
	Holder    peer.ID       `json:"holder"`
	Reason    string        `json:"reason"` // empty when the flag is lifted
	Time      uint64        `json:"time"`   // Unix seconds; the later of two flags stands
	Signature hexutil.Bytes `json:"signature"`
}

func (f *Flag) hash(model string, entry peer.ID) common.Hash {
	return hashStruct("Flag(bytes32 pair,string reason,uint64 time)",
		Pair(model, entry, f.Holder), textWord(f.Reason), numberWord(f.Time))
}

func (f *Flag) validate() error {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	if len(f.Reason) > maxReason || !utf8.ValidString(f.Reason) || strings.ContainsFunc(f.Reason, unprintable) {
		return fmt.Errorf("a flag's reason must be one printable line of at most %d bytes", maxReason)
	}
	if _, err := peer.IDFromBytes([]byte(f.Holder)); err != nil {
		return fmt.Errorf("a flag must name a holder: %w", err)
	}
	return nil
}

// Key names a place on the board: an entry, a holder, and the form of its record.
type Key [16]byte

// Rank orders the records that compete for one key: the totals or the time, then a hash of the
// signature, so that every peer breaks a tie the same way.
type Rank [32]byte

// above reports whether r displaces o.
func (r Rank) above(o Rank) bool { return bytes.Compare(r[:], o[:]) > 0 }

// Shaped reports whether the record has exactly one of its three forms. Key and Rank need that.
func (r *Record) Shaped() bool {
	if r != nil && r.Training != nil {
		return r.Holder == nil && r.Receipt == nil && r.Flag == nil
	}
	return r != nil && (r.Holder == nil) == (r.Receipt == nil) && (r.Receipt == nil) != (r.Flag == nil)
}

// Key returns the record's place on the board.
func (r *Record) Key() Key {
	if r.Flag != nil {
		return FlagKey(r.Entry.Peer, r.Flag.Holder)
	}
	if r.Training != nil {
		return TrainingKey(r.Entry.Peer, r.Training.Holder)
	}
	return makeKey('r', r.Entry.Peer, r.Holder.Peer)
}

// FlagKey returns the place of an entry's flag on a holder.
func FlagKey(entry, holder peer.ID) Key { return makeKey('f', entry, holder) }

// Peer IDs carry their own length, so joining them is unambiguous.
func makeKey(kind byte, entry, holder peer.ID) Key {
	sum := sha256.Sum256(append([]byte{kind}, entry+holder...))
	return Key(sum[:])
}

// Rank returns the record's rank.
func (r *Record) Rank() Rank {
	if r.Flag != nil {
		return makeRank(r.Flag.Time, 0, r.Flag.Signature)
	}
	if r.Training != nil {
		return makeRank(r.Training.LayerTokens, r.Training.Tokens, r.Training.Signature)
	}
	return makeRank(r.Receipt.Amount, r.Receipt.Tokens, r.Receipt.Signature)
}

func makeRank(first, second uint64, signature []byte) (rank Rank) {
	binary.BigEndian.PutUint64(rank[:], first)
	binary.BigEndian.PutUint64(rank[8:], second)
	sum := sha256.Sum256(signature)
	copy(rank[16:], sum[:])
	return rank
}
