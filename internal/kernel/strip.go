package kernel

import (
	"encoding/binary"
	"unsafe"

	"github.com/x448/float16"
)

// A panel of a quantised matrix is two strips, one after the other. A strip is a run of blocks,
// each [groups][16 rows][4 bytes] followed by the 16 rows' scales.
//
// Q8 has eight groups. Q4 has four, whose low nibbles are groups 0 to 3 and whose high nibbles are
// groups 4 to 7. A byte is stored plus weightBias, and a nibble plus a sixteenth of that.
const (
	stripRows   = 16
	groupSize   = 4                     // the bytes that one vector lane multiplies at a time
	groupBytes  = stripRows * groupSize // one group of every row in a strip
	blockGroups = BlockSize / groupSize
	scaleBytes  = 2

	q8Scales = blockGroups * groupBytes // where the scales start in one block of a strip
	q4Scales = q8Scales / 2
	q8Block  = q8Scales + stripRows*scaleBytes // bytes in one block of a strip
	q4Block  = q4Scales + stripRows*scaleBytes

	// The bits in which a stored byte differs from a file's, where bytes are signed and nibbles are plus 8.
	q8Flip = weightBias
	q4Flip = (weightBias>>4 ^ 8) * 0x11
)

// fileBlock is the size of one block of a row in a GGUF file: a scale, and then the quants.
func (f Format) fileBlock() int {
	if f == Q4 {
		return scaleBytes + BlockSize/2
	}
	return scaleBytes + BlockSize
}

// stripBlock is one block of 16 rows.
type stripBlock []byte

// block returns block b of the strip that holds row r.
func (m *Matrix) block(r, b int) stripBlock {
	size := stripRows * m.format.fileBlock()
	return m.data[r/stripRows*(m.panelBytes/2)+b*size:][:size]
}

func (s stripBlock) scales() []byte { return s[len(s)-stripRows*scaleBytes:] }

func (s stripBlock) scale(lane int) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(s.scales()[scaleBytes*lane:])).Float32()
}

// set stores one row's block from its bytes in a file.
func (s stripBlock) set(lane int, file []byte) {
	flips, groups := uint32(q8Flip*0x01010101), blockGroups
	if len(s) == q4Block {
		flips, groups = q4Flip*0x01010101, blockGroups/2
	}
	binary.LittleEndian.PutUint16(s.scales()[scaleBytes*lane:], binary.LittleEndian.Uint16(file))
	for g := range groups {
		group := binary.LittleEndian.Uint32(file[scaleBytes+g*groupSize:])
		binary.LittleEndian.PutUint32(s[g*groupBytes+lane*groupSize:], group^flips)
	}
}

// quants writes one row's signed values to dst.
func (s stripBlock) quants(lane int, dst *[BlockSize]int8) {
	if len(s) == q8Block {
		for g := range blockGroups {
			group := binary.LittleEndian.Uint32(s[g*groupBytes+lane*groupSize:])
			binary.LittleEndian.PutUint32(asBytes(dst)[g*groupSize:], group^q8Flip*0x01010101)
		}
		return
	}
	for i := range BlockSize / 2 {
		pair := s[i/groupSize*groupBytes+lane*groupSize+i%groupSize] ^ q4Flip
		dst[i], dst[i+BlockSize/2] = int8(pair&15)-8, int8(pair>>4)-8
	}
}

func asBytes(quants *[BlockSize]int8) *[BlockSize]byte {
	return (*[BlockSize]byte)(unsafe.Pointer(quants))
}

// storeBlock quantises block b of row r.
func (t Tier) storeBlock(m *Matrix, r, b int, values []float32) {
	var file [scaleBytes + BlockSize]byte
	var scale float32
	if m.format == Q4 {
		scale = roundToNibbles(file[scaleBytes:], values)
	} else {
		var rounded [1]Block
		t.Quantise(rounded[:], values)
		scale = rounded[0].scale
		copy(file[scaleBytes:], asBytes(&rounded[0].quants)[:])
	}
	binary.LittleEndian.PutUint16(file[:], float16.Fromfloat32(scale).Bits())
	m.block(r, b).set(r%stripRows, file[:])
}

// roundToNibbles takes the value furthest from zero to -8, and returns the scale.
func roundToNibbles(dst []byte, values []float32) float32 {
	peak := float32(leastPeak)
	for _, v := range values {
		if abs(v) > abs(peak) {
			peak = v
		}
	}
	scale := peak / -8
	for i, v := range values {
		dst[i%(BlockSize/2)] |= byte(min(15, v/scale+8.5)) << (i / (BlockSize / 2) * 4)
	}
	return scale
}
