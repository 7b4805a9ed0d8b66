package kernel

import (
	"encoding/binary"
	"unsafe"

	"github.com/x448/float16"
)

// A quantised matrix is four planes of weights and one of scales, which a product reads side by
// side: a core draws about half as much again from memory in several long streams as in one.
//
// Each plane is [panel][block][2 strips], where a strip is 16 rows. There the scales have one for each
// row, and the others have groups, each [16 rows][4 bytes]. Of a block's eight groups, plane n has
// 2n and 2n+1 in Q8; in Q4 it has n in the low nibbles and n+4 in the high ones.
// A byte is stored plus weightBias, and a nibble plus a sixteenth of that.
const (
	planes      = 4
	stripRows   = PanelRows / 2
	groupSize   = 4                     // the bytes that one vector lane multiplies at a time
	groupBytes  = stripRows * groupSize // one group of every row in a strip
	scaleBytes  = 2
	stripScales = stripRows * scaleBytes

	// planeGap keeps the planes from lying a power of two apart, where they would compete for cache sets.
	planeGap = 17 * 64
	// planeAhead is how far ahead each plane is prefetched, except as pacePlanes says.
	planeAhead = 768 //nolint:unused // the assembly reads it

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

// stripBytes is what one block of a strip takes in each plane of weights.
func (f Format) stripBytes() int { return (f.fileBlock() - scaleBytes) * stripRows / planes }

// locate returns block b of row r: its first group, and its scale.
func (m *Matrix) locate(r, b int) (weights, scale []byte) {
	strip, lane := (r/PanelRows*(m.cols/BlockSize)+b)*2+r/stripRows%2, r%stripRows
	return m.data[strip*m.format.stripBytes()+lane*groupSize:], m.scales[strip*stripScales+lane*scaleBytes:]
}

// setBlock stores block b of row r from its bytes in a file.
func (m *Matrix) setBlock(r, b int, file []byte) {
	weights, scale := m.locate(r, b)
	binary.LittleEndian.PutUint16(scale, binary.LittleEndian.Uint16(file))
	for n := range planes {
		if plane := weights[n*m.planeBytes:]; m.format == Q4 {
			copyGroup(plane, file[scaleBytes+n*groupSize:], q4Flip)
		} else {
			copyGroup(plane, file[scaleBytes+2*n*groupSize:], q8Flip)
			copyGroup(plane[groupBytes:], file[scaleBytes+(2*n+1)*groupSize:], q8Flip)
		}
	}
}

// block writes the signed values of block b of row r to quants, and returns their scale.
func (m *Matrix) block(r, b int, quants *[BlockSize]int8) float32 {
	weights, scale := m.locate(r, b)
	file := asBytes(quants)
	for n := range planes {
		if plane := weights[n*m.planeBytes:]; m.format == Q4 {
			copyGroup(file[n*groupSize:], plane, q4Flip)
		} else {
			copyGroup(file[2*n*groupSize:], plane, q8Flip)
			copyGroup(file[(2*n+1)*groupSize:], plane[groupBytes:], q8Flip)
		}
	}
	if m.format == Q4 {
		for i, pair := range file[:BlockSize/2] {
			quants[i], quants[i+BlockSize/2] = int8(pair&15)-8, int8(pair>>4)-8
		}
	}
	return float16.Frombits(binary.LittleEndian.Uint16(scale)).Float32()
}

func copyGroup(dst, src []byte, flip uint32) {
	binary.LittleEndian.PutUint32(dst, binary.LittleEndian.Uint32(src)^flip*0x01010101)
}

func asBytes(quants *[BlockSize]int8) *[BlockSize]byte {
	return (*[BlockSize]byte)(unsafe.Pointer(quants))
}
