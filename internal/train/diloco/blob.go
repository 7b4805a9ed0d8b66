// Package diloco has the rules by which a stage's holders train apart and average their changes (DiLoCo, arXiv 2311.08105).
// A Holder keeps a stage's checkpoint, and an Entry closes each round. docs/internals/pretraining.md gives the reasons.
package diloco

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
)

// A Hash names a checkpoint, a change or an update. It is the SHA-256 of that blob's index.
type Hash [sha256.Size]byte

// MarshalText gives hexadecimal.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reads hexadecimal.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != 2*len(h) {
		return errors.New("a hash has 64 hexadecimal digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}

const (
	hashBytes = sha256.Size
	// PieceValues is how many weights a piece covers, outside simulations.
	PieceValues = 1 << 16
)

// A Shape is how many weights a stage has, and how many of them go in a piece.
type Shape struct{ Values, Piece int }

func (s Shape) pieces() int { return (s.Values + s.Piece - 1) / s.Piece }

func (s Shape) span(piece int) (from, to int) {
	return piece * s.Piece, min((piece+1)*s.Piece, s.Values)
}

// A layout gives the sizes of one kind of blob.
type layout struct {
	Shape
	head  int
	bytes func(values int) int
}

func (l layout) indexBytes() int { return l.head + hashBytes*l.pieces() }

func (l layout) pieceBytes(piece int) int {
	from, to := l.span(piece)
	return l.bytes(to - from)
}

func (l layout) offset(piece int) int { return l.indexBytes() + piece*l.bytes(l.Piece) }

func (l layout) size() int { return l.offset(l.pieces()-1) + l.pieceBytes(l.pieces()-1) }

// A blob is a vector in pieces, each of which can be fetched and checked alone. Its index is a head and the pieces' hashes.
type blob struct {
	index  []byte
	pieces [][]byte
}

func newBlob(head []byte, pieces [][]byte) *blob {
	b := &blob{index: slices.Clone(head), pieces: pieces}
	for _, piece := range pieces {
		b.index = appendHash(b.index, piece)
	}
	return b
}

func appendHash(index, piece []byte) []byte {
	hash := sha256.Sum256(piece)
	return append(index, hash[:]...)
}

func (b *blob) root() Hash { return sha256.Sum256(b.index) }

func (b *blob) parts() [][]byte { return append([][]byte{b.index}, b.pieces...) }

func (l layout) matches(index []byte, piece int, data []byte) bool {
	return len(data) == l.pieceBytes(piece) && sha256.Sum256(data) == Hash(index[l.head+piece*hashBytes:])
}

var errDamaged = errors.New("it is damaged")

// parse reads what parts gave.
func (l layout) parse(file []byte) (*blob, error) {
	if len(file) != l.size() {
		return nil, errDamaged
	}
	b := &blob{index: file[:l.indexBytes():l.indexBytes()]}
	for i := range l.pieces() {
		piece := file[l.offset(i):][:l.pieceBytes(i)]
		if !l.matches(b.index, i, piece) {
			return nil, errDamaged
		}
		b.pieces = append(b.pieces, piece)
	}
	return b, nil
}
