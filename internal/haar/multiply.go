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
func (t *Transform) MulRight(m []float64) {
	t.turn(m, t.vectorsIn(m), t.Dim(), 1)
}

// MulLeftTransposed replaces m, which is row-major with d rows, by T' m. A column's result depends on that column alone.
func (t *Transform) MulLeftTransposed(m []float64) {
	count := t.vectorsIn(m)
	t.turn(m, count, 1, count)
}

func (t *Transform) vectorsIn(m []float64) int {
	if t.Dim() == 0 {
		panic("haar: the transform is empty or erased")
	}
	if len(m)%t.Dim() != 0 {
		panic(fmt.Sprintf("haar: %d numbers are not whole vectors of length %d", len(m), t.Dim()))
	}
	return len(m) / t.Dim()
}

// turn applies T' to count vectors. Coordinate j of vector i is m[i*vectorStride+j*coordStride].
func (t *Transform) turn(m []float64, count, vectorStride, coordStride int) {
	stripLen := padded(t.Dim()) * lanes
	buffer := make([]float64, min(panelStrips, (count+lanes-1)/lanes)*stripLen)
	defer clear(buffer)
	for first := 0; first < count; first += panelWidth {
		width := min(panelWidth, count-first)
		strips := make([][]float64, 0, panelStrips)
		for i := 0; i < width; i += lanes {
			strip := buffer[len(strips)*stripLen:][:stripLen]
			t.pack(strip, operand{m[(first+i)*vectorStride:], vectorStride, coordStride}, min(lanes, width-i))
			strips = append(strips, strip)
		}
		for i := range t.blocks {
			t.blocks[i].apply(t.kernel, strips, i*blockSize)
		}
		for s, strip := range strips {
			i := s * lanes
			t.unpack(operand{m[(first+i)*vectorStride:], vectorStride, coordStride}, strip, min(lanes, width-i))
		}
	}
}

func (t *Transform) pack(strip []float64, vectors operand, count int) {
	clear(strip[t.Dim()*lanes:]) // an earlier panel's NaN may have spread to the padding
	for j := range t.Dim() {
		row, at := strip[j*lanes:][:count], j*vectors.colStride
		for i := range row {
			row[i] = vectors.data[at+i*vectors.rowStride]
		}
	}
}

func (t *Transform) unpack(vectors operand, strip []float64, count int) {
	for j, sign := range t.signs {
		at := j * vectors.colStride
		for i, v := range strip[j*lanes:][:count] {
			vectors.data[at+i*vectors.rowStride] = sign * v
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
