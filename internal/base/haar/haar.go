// Package haar turns a seed into a uniformly random orthogonal matrix and multiplies by it.
//
// Results are the same to the last bit on every CPU, because a shard rebuilt from its seed must have the
// same CID and the two ends of a link must agree. So every sum has a fixed order, every product is either
// math.FMA or wrapped in float64(), which stops the compiler fusing it, and only exactly rounded functions
// are called. Changing any of this, or blockSize, changes stored formats and the peer protocol.
package haar

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"math"
)

// blockSize is the number of reflections applied at once. It is a multiple of tileRows and lanes.
const blockSize = 24

// Transform is the d x d matrix T = H(0) H(1) ... H(d-1) D of Stewart's method (1980): H(k) reflects a
// Gaussian vector on coordinates k and up onto the k-th axis, and the signs D make its image positive.
// Its methods use one core each, and all but Erase are safe for concurrent use.
type Transform struct {
	blocks []block
	signs  []float64
	kernel kernel
}

// block is a run of reflections in compact WY form: together they take a column x to x + V S V' x.
type block struct {
	v []float64 // a row for each coordinate from the block's first on; each column has squared length 2
	s [blockSize * blockSize]float64
}

// New draws the d x d transform that belongs to seed. It holds about 4 d^2 bytes.
func New(seed [32]byte, d int) *Transform { return newTransform(seed, d, fastestKernel()) }

func newTransform(seed [32]byte, d int, k kernel) *Transform {
	t := &Transform{blocks: make([]block, (d+blockSize-1)/blockSize), signs: make([]float64, d), kernel: k}
	source := newNormals(seed)
	defer source.erase()
	x := make([]float64, d)
	defer clear(x)
	for i := range t.blocks {
		b, first := &t.blocks[i], i*blockSize
		b.v = make([]float64, (padded(d)-first)*blockSize)
		for j := range min(blockSize, d-first) {
			gaussian := x[first+j:]
			source.fill(gaussian)
			t.signs[first+j] = b.setReflection(j, gaussian)
		}
		b.couple(k)
	}
	return t
}

// padded rounds a number of coordinates up to whole tiles. The extra coordinates stay zero.
func padded(d int) int { return (d + tileRows - 1) / tileRows * tileRows }

// setReflection makes column j the reflection that takes x onto its first axis, and returns the sign of the image.
func (b *block) setReflection(j int, x []float64) float64 {
	var squares float64
	for _, v := range x {
		squares += float64(v * v)
	}
	length, sign := math.Sqrt(squares), math.Copysign(1, x[0])
	scale := 1 / math.Sqrt(length*(length+math.Abs(x[0])))
	x[0] += math.Copysign(length, sign)
	for i, v := range x {
		b.v[(j+i)*blockSize+j] = v * scale
	}
	return -sign
}

// couple computes S = -inverse(I + L), where L is the part of V'V below the diagonal.
func (b *block) couple(k kernel) {
	var gram [blockSize / lanes][blockSize * lanes]float64
	for i := range gram {
		k.mulAdd(gram[i][:], operand{b.v, 1, blockSize}, b.v[i*lanes:], blockSize, len(b.v)/blockSize)
	}
	for i := range blockSize {
		row := b.s[i*blockSize:]
		row[i] = -1
		for j := range i {
			overlap := gram[j/lanes][i*lanes+j%lanes]
			for c := range j + 1 {
				row[c] -= float64(overlap * b.s[j*blockSize+c])
			}
		}
	}
	clear(gram[:])
}

// Dim returns d, or 0 after Erase.
func (t *Transform) Dim() int { return len(t.signs) }

// Erase overwrites the transform. Multiplying by it afterwards panics.
func (t *Transform) Erase() {
	for i := range t.blocks {
		clear(t.blocks[i].v)
	}
	clear(t.blocks)
	clear(t.signs)
	*t = Transform{}
}

// Derive returns an independent seed for each label and index.
func Derive(seed [32]byte, label string, index int) [32]byte {
	mac := hmac.New(sha256.New, seed[:])
	message := binary.BigEndian.AppendUint64([]byte("gimbal/haar/1"), uint64(index))
	mac.Write(append(message, label...))
	return [32]byte(mac.Sum(nil))
}
