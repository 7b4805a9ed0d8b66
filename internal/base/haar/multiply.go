package haar

import "fmt"

// Vectors are turned a panel at a time. A panel is a few strips, and a strip interleaves as many
// vectors as the kernel has lanes. These sizes suit the caches and do not affect results.
const (
	panelStrips = 4
	panelWidth  = panelStrips * lanes
	chunkRows   = 128
)

// MulRight replaces m, which is row-major with d columns, by m T. A row's result depends on that row alone.
func (t *Transform) MulRight(m []float64) { Right(t, m) }

// MulLeftTransposed replaces m, which is row-major with d rows, by T' m. A column's result depends on that column alone.
func (t *Transform) MulLeftTransposed(m []float64) { LeftTransposed(t, m) }

type float interface{ float32 | float64 }

// Right is MulRight for either size of float. It computes in f64, and rounds once.
func Right[F float](t *Transform, m []F) { turn(t, m, t.vectorsIn(len(m)), t.Dim(), 1) }

// LeftTransposed is to MulLeftTransposed as Right is to MulRight.
func LeftTransposed[F float](t *Transform, m []F) {
	count := t.vectorsIn(len(m))
	turn(t, m, count, 1, count)
}

func (t *Transform) vectorsIn(numbers int) int {
	if t.Dim() == 0 {
		panic("haar: the transform is empty or erased")
	}
	if numbers%t.Dim() != 0 {
		panic(fmt.Sprintf("haar: %d numbers are not whole vectors of length %d", numbers, t.Dim()))
	}
	return numbers / t.Dim()
}

// turn applies T' to count vectors. Coordinate j of vector i is m[i*vectorStride+j*coordStride].
func turn[F float](t *Transform, m []F, count, vectorStride, coordStride int) {
	stripLen := padded(t.Dim()) * lanes
	buffer := make([]float64, min(panelStrips, (count+lanes-1)/lanes)*stripLen)
	defer clear(buffer)
	for first := 0; first < count; first += panelWidth {
		width := min(panelWidth, count-first)
		strips := make([][]float64, 0, panelStrips)
		for i := 0; i < width; i += lanes {
			strip := buffer[len(strips)*stripLen:][:stripLen]
			clear(strip[t.Dim()*lanes:]) // an earlier panel's NaN may have spread to the padding
			pack(strip[:t.Dim()*lanes], m[(first+i)*vectorStride:], min(lanes, width-i), vectorStride, coordStride)
			strips = append(strips, strip)
		}
		for i := range t.blocks {
			t.blocks[i].apply(t.kernel, strips, i*blockSize)
		}
		for s, strip := range strips {
			i := s * lanes
			unpack(m[(first+i)*vectorStride:], strip, t.signs, min(lanes, width-i), vectorStride, coordStride)
		}
	}
}

func pack[F float](strip []float64, vectors []F, count, vectorStride, coordStride int) {
	for j := range len(strip) / lanes {
		row := strip[j*lanes:][:count]
		for i := range row {
			row[i] = float64(vectors[i*vectorStride+j*coordStride])
		}
	}
}

func unpack[F float](vectors []F, strip, signs []float64, count, vectorStride, coordStride int) {
	for j, sign := range signs {
		for i, v := range strip[j*lanes:][:count] {
			vectors[i*vectorStride+j*coordStride] = F(sign * v)
		}
	}
}

// apply adds V S V' x to every vector x of the strips, from coordinate first on.
func (b *block) apply(k kernel, strips [][]float64, first int) {
	var projections, steps [panelStrips][blockSize * lanes]float64
	rows := len(b.v) / blockSize
	for row := 0; row < rows; row += chunkRows {
		transposed := operand{b.v[row*blockSize:], 1, blockSize}
		for s, strip := range strips {
			k.mulAdd(projections[s][:], transposed, strip[(first+row)*lanes:], lanes, min(chunkRows, rows-row))
		}
	}
	for s := range strips {
		k.mulAdd(steps[s][:], operand{b.s[:], blockSize, 1}, projections[s][:], lanes, blockSize)
	}
	for row := 0; row < rows; row += chunkRows {
		v := operand{b.v[row*blockSize:], blockSize, 1}
		for s, strip := range strips {
			k.mulAdd(strip[(first+row)*lanes:][:min(chunkRows, rows-row)*lanes], v, steps[s][:], lanes, blockSize)
		}
	}
}
