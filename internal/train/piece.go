package train

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// A piece is this mark, the number of steps in 8 bytes, and the values as f32, all little-endian. One that is not final
// goes on with the optimiser's two means.
const (
	pieceMark   = "gimbal/adapter/1"
	headerBytes = len(pieceMark) + 8
)

// PieceBytes is the size of a stage's piece.
func PieceBytes(c model.Config, layers model.Range, rank int, final bool) int64 {
	return pieceBytes(engine.AdapterSize(c, layers, rank), final)
}

func pieceBytes(size int, final bool) int64 {
	if !final {
		size *= 3
	}
	return int64(headerBytes) + 4*int64(size)
}

func (s *state) parts(final bool) [][]float32 {
	if final {
		return [][]float32{s.values}
	}
	return [][]float32{s.values, s.mean, s.square}
}

func (s *state) encode(final bool) []byte {
	piece := binary.LittleEndian.AppendUint64(append(make([]byte, 0, pieceBytes(len(s.values), final)), pieceMark...), s.steps)
	for _, part := range s.parts(final) {
		piece, _ = binary.Append(piece, binary.LittleEndian, part) // It takes any slice of numbers.
	}
	return piece
}

func decode(piece []byte, size int, final bool) (state, error) {
	if !bytes.HasPrefix(piece, []byte(pieceMark)) || int64(len(piece)) != pieceBytes(size, final) {
		return state{}, errors.New("the piece is not an adapter of this stage and rank, or is of a later format")
	}
	s := state{values: make([]float32, size)}
	if !final {
		s = newState(size)
	}
	s.steps = binary.LittleEndian.Uint64(piece[len(pieceMark):])
	for i, part := range s.parts(final) {
		_, _ = binary.Decode(piece[headerBytes+4*size*i:], binary.LittleEndian, part) // Its length has been checked.
		if Norm(Squares(part)) == notFinite {
			return state{}, errors.New("the piece holds numbers that are not finite")
		}
	}
	if slices.ContainsFunc(s.square, func(v float32) bool { return v < 0 }) {
		return state{}, errors.New("the piece holds a negative square")
	}
	return s, nil
}

// Values returns what a final piece holds, in the order of engine.SplitAdapter.
func Values(piece []byte, c model.Config, layers model.Range, rank int) ([]float32, error) {
	s, err := decode(piece, engine.AdapterSize(c, layers, rank), true)
	return s.values, err
}
