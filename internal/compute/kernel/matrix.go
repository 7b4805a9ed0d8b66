package kernel

import (
	"encoding/binary"
	"unsafe"

	"github.com/x448/float16"
)

// Format is how a matrix stores its weights.
type Format uint8

// The formats of a shard's tensors.
const (
	F32 Format = iota
	F16
	Q8 // GGUF's q8_0: 32 signed bytes share one f16 scale
	Q4 // GGUF's q4_0: 32 nibbles share one f16 scale
)

// Quantised reports whether weights come in blocks, and so multiply Blocks and not floats.
func (f Format) Quantised() bool { return f >= Q8 }

const (
	// PanelRows is how many rows of a Matrix are interleaved. Products are cut at multiples of it.
	PanelRows = 32
	// BlockSize is how many values share a scale, in quantised weights and activations.
	BlockSize = 32
)

// RowBytes is the size of a row of cols values in a GGUF file.
func (f Format) RowBytes(cols int) int {
	switch f {
	case F32:
		return 4 * cols
	case F16:
		return 2 * cols
	default:
		return cols / BlockSize * f.fileBlock()
	}
}

// PackedBytes is the memory that a Matrix needs. It is a multiple of 64.
func (f Format) PackedBytes(rows, cols int) int {
	size := panelsOf(rows) * PanelRows * f.RowBytes(cols)
	if f.Quantised() {
		size += planes * planeGap
	}
	return size
}

func panelsOf(rows int) int { return (rows + PanelRows - 1) / PanelRows }

// Matrix is a view of weights, [out, in], stored so that each vector lane computes one output and
// no product needs a horizontal sum.
//
// A float panel is [column][32 rows]. A quantised one is spread over planes.
type Matrix struct {
	data       []byte
	rows, cols int
	panelBytes int // in one plane, if there are several
	planeBytes int
	scales     []byte
	format     Format
}

// NewMatrix lays a matrix over the first PackedBytes of data. A quantised one needs whole blocks in a row.
func NewMatrix(format Format, rows, cols int, data []byte) Matrix {
	if rows < 1 || cols < 1 || format.Quantised() && cols%BlockSize != 0 {
		panic("kernel: impossible matrix shape")
	}
	m := Matrix{
		data: data[:format.PackedBytes(rows, cols):len(data)], rows: rows, cols: cols,
		panelBytes: PanelRows * format.RowBytes(cols), format: format,
	}
	if format.Quantised() {
		m.panelBytes = cols / BlockSize * 2 * format.stripBytes()
		m.planeBytes = panelsOf(rows)*m.panelBytes + planeGap
		m.scales = m.data[planes*m.planeBytes:]
	}
	return m
}

// Format returns how the weights are stored.
func (m *Matrix) Format() Format { return m.format }

// Rows returns the number of outputs.
func (m *Matrix) Rows() int { return m.rows }

// Cols returns the number of inputs.
func (m *Matrix) Cols() int { return m.cols }

// Slice returns a view of up to count rows from first, which is a multiple of PanelRows.
func (m *Matrix) Slice(first, count int) Matrix {
	if first%PanelRows != 0 || first >= m.rows || count < 1 {
		panic("kernel: a slice must start at a panel and hold a row")
	}
	view := *m
	view.data = m.data[first/PanelRows*m.panelBytes:]
	if m.format.Quantised() {
		view.scales = m.scales[first*(m.cols/BlockSize)*scaleBytes:]
	}
	view.rows = min(count, m.rows-first)
	return view
}

// Move points a float matrix at other data of the same shape. It costs far less than NewMatrix.
func (m *Matrix) Move(data []byte) {
	if m.format.Quantised() {
		panic("kernel: only a float matrix moves")
	}
	m.data = data[: panelsOf(m.rows)*m.panelBytes : len(data)]
}

// Narrow returns a view of up to the first cols columns of a float matrix.
func (m *Matrix) Narrow(cols int) Matrix {
	if m.format.Quantised() || cols < 1 {
		panic("kernel: only a float matrix narrows, to a column or more")
	}
	view := *m
	view.cols = min(cols, m.cols)
	return view
}

// SetRow stores row r from its bytes in a GGUF file.
func (m *Matrix) SetRow(r int, src []byte) {
	panel := m.data[r/PanelRows*m.panelBytes:]
	switch m.format {
	case F32:
		dst := view[uint32](panel)[r%PanelRows:]
		for c := range m.cols {
			dst[c*PanelRows] = binary.LittleEndian.Uint32(src[4*c:])
		}
	case F16:
		dst := view[uint16](panel)[r%PanelRows:]
		for c := range m.cols {
			dst[c*PanelRows] = binary.LittleEndian.Uint16(src[2*c:])
		}
	default:
		size := m.format.fileBlock()
		for b := range m.cols / BlockSize {
			m.setBlock(r, b, src[b*size:])
		}
	}
}

// Row writes the values of row r to dst.
func (m *Matrix) Row(r int, dst []float32) {
	panel := m.data[r/PanelRows*m.panelBytes:]
	switch m.format {
	case F32:
		for c := range m.cols {
			dst[c] = view[float32](panel)[c*PanelRows+r%PanelRows]
		}
	case F16:
		for c := range m.cols {
			dst[c] = view[float16.Float16](panel)[c*PanelRows+r%PanelRows].Float32()
		}
	default:
		var quants [BlockSize]int8
		for b := range m.cols / BlockSize {
			scale := m.block(r, b, &quants)
			for i, quant := range quants {
				dst[b*BlockSize+i] = float32(quant) * scale
			}
		}
	}
}

// view reinterprets bytes as numbers in the machine's own order.
func view[T uint16 | uint32 | float16.Float16 | float32](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(element)))
}
