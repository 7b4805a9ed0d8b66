package diloco

import (
	"encoding/binary"
	"iter"
	"math"
)

// Every holder must get the same bits, and Go may fuse x*y+z on some CPUs. So in this package each product that is then
// added stands in a conversion, which forbids that.

const (
	// A block is a float32 scale, and a signed byte for each of so many values.
	blockValues = 256
	scaleBytes  = 4
	// No optimiser moves a weight so far in a round, and no sum of such moves overflows.
	maxChange = 1 << 10
)

func quantisedBytes(values int) int { return values + scaleBytes*((values+blockValues-1)/blockValues) }

// changes have a random salt for a head, so that a hash tells nothing even to one who can guess the change.
func (s Shape) changes() layout { return layout{s, hashBytes, quantisedBytes} }

func getFloat(b []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }

func putFloat(b []byte, v float32) { binary.LittleEndian.PutUint32(b, math.Float32bits(v)) }

// blocks yields each block's first value's place in the piece, and its bytes.
func blocks(piece []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for at := 0; len(piece) > 0; at += blockValues {
			size := min(len(piece), scaleBytes+blockValues)
			if !yield(at, piece[:size]) {
				return
			}
			piece = piece[size:]
		}
	}
}

func quantise(values []float32) []byte {
	piece := make([]byte, quantisedBytes(len(values)))
	for at, block := range blocks(piece) {
		part := values[at:][:len(block)-scaleBytes]
		var largest uint32 // Magnitudes are ordered as their bits are, with NaN last.
		for _, v := range part {
			largest = max(largest, math.Float32bits(v)&^(1<<31))
		}
		scale := math.Float32frombits(largest) / 127
		if scale < 0x1p-100 { // Its inverse could overflow.
			continue
		}
		putFloat(block, scale)
		inverse := 1 / scale
		for i, v := range part {
			block[scaleBytes+i] = byte(int32(float32(v*inverse)+128.5) - 128)
		}
	}
	return piece
}

// addScaled adds a multiple of a quantised piece to sums.
func addScaled(sums []float32, piece []byte, factor float32) {
	for at, block := range blocks(piece) {
		scale, part := getFloat(block)*factor, sums[at:]
		for i, q := range block[scaleBytes:] {
			part[i] += float32(scale * float32(int8(q)))
		}
	}
}

func (s Shape) quantise(head []byte, values []float32) *blob {
	pieces := make([][]byte, s.pieces())
	for i := range pieces {
		from, to := s.span(i)
		pieces[i] = quantise(values[from:to])
	}
	return newBlob(head, pieces)
}

// wellFormed is false for a change that no honest holder commits to.
func wellFormed(change *blob) bool {
	for _, piece := range change.pieces {
		for _, block := range blocks(piece) {
			if scale := getFloat(block); !(scale >= 0 && scale <= maxChange/127.0) {
				return false
			}
		}
	}
	return true
}

func dot(a, b *blob) (sum float64) {
	for p, piece := range a.pieces {
		for at, x := range blocks(piece) {
			y := b.pieces[p][quantisedBytes(at):][:len(x)]
			var whole int32
			for i := scaleBytes; i < len(x); i++ {
				whole += int32(int8(x[i])) * int32(int8(y[i]))
			}
			sum += float64(float64(getFloat(x)) * float64(getFloat(y)) * float64(whole))
		}
	}
	return sum
}
