package engine

import (
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// Dense is a view of a matrix of floats. Make one with NewDense or AsRows: its Values are then row-major.
type Dense struct {
	Rows, Cols int
	Values     []float32

	rowStep, colStep int // one of them is 1
}

// NewDense returns a matrix of zeros.
func NewDense(rows, cols int) Dense { return AsRows(make([]float32, rows*cols), cols) }

// AsRows views values as rows of cols.
func AsRows(values []float32, cols int) Dense {
	return Dense{Rows: len(values) / cols, Cols: cols, Values: values, rowStep: cols, colStep: 1}
}

// Row returns row r of a matrix that is not transposed.
func (d Dense) Row(r int) []float32 { return d.Values[r*d.rowStep:][:d.Cols] }

// T returns the transpose, which shares the values. It is for reading only.
func (d Dense) T() Dense {
	return Dense{Rows: d.Cols, Cols: d.Rows, Values: d.Values, rowStep: d.colStep, colStep: d.rowStep}
}

// ColumnsFrom returns a view of the columns from first on.
func (d Dense) ColumnsFrom(first int) Dense { return d.block(0, first, d.Rows, d.Cols-first) }

func (d Dense) block(row, col, rows, cols int) Dense {
	d.Rows, d.Cols, d.Values = rows, cols, d.Values[row*d.rowStep+col*d.colStep:]
	return d
}

// Multiply sets dst to a times b. It panics unless the shapes agree; dst shares no memory with the others.
func (p *Pool) Multiply(dst, a, b Dense) { p.multiply(dst, a, b, false) }

// MultiplyAdd is like Multiply, but adds to dst.
func (p *Pool) MultiplyAdd(dst, a, b Dense) { p.multiply(dst, a, b, true) }

var denseProducts = sync.Pool{New: func() any { return new(denseProduct) }}

func (p *Pool) multiply(dst, a, b Dense, add bool) {
	if a.Cols != b.Rows || dst.Rows != a.Rows || dst.Cols != b.Cols || dst.colStep != 1 {
		panic("engine: the shapes of a product disagree")
	}
	job, _ := denseProducts.Get().(*denseProduct)
	defer denseProducts.Put(job)
	job.workers = xslices.Resize(job.workers, len(p.workers))
	job.tier, job.dst, job.a, job.b, job.add = p.tier, dst, job.workers[0].byRows(p.tier, a), b, add
	p.run(job, ceilDiv(b.Cols, kernel.PanelRows))
	job.dst, job.a, job.b = Dense{}, Dense{}, Dense{}
}

// denseProduct is the job of multiplying two Dense matrices. A chunk is one panel of columns.
type denseProduct struct {
	tier      kernel.Tier
	dst, a, b Dense
	add       bool
	workers   []multiplier
}

func (p *denseProduct) run(chunk, worker int) {
	first := chunk * kernel.PanelRows
	cols := min(kernel.PanelRows, p.b.Cols-first)
	p.workers[worker].multiply(p.tier, p.dst.block(0, first, p.dst.Rows, cols), p.a, p.b.block(0, first, p.b.Rows, cols), p.add)
}

// multiplier multiplies Dense matrices on one core, by copying them into the layouts that the kernels read.
type multiplier struct {
	left  []float32
	right []byte
}

func (m *multiplier) multiply(tier kernel.Tier, dst, a, b Dense, add bool) {
	m.right = xslices.Resize(m.right, kernel.F32.PackedBytes(b.Cols, b.Rows))
	packed := kernel.NewMatrix(kernel.F32, b.Cols, b.Rows, m.right)
	if b.colStep == 1 {
		packed.StoreColumns(b.Values, b.rowStep)
	} else {
		tier.StoreRows(&packed, b.Values, b.colStep)
	}
	a = m.byRows(tier, a)
	tier.Multiply(&packed, &kernel.Product{
		Count: a.Rows, Src: a.Values, SrcStride: a.rowStep, Dst: dst.Values, DstStride: dst.rowStep, Add: add,
	})
}

// byRows returns a, or a copy of it if it is transposed.
func (m *multiplier) byRows(tier kernel.Tier, a Dense) Dense {
	if a.colStep == 1 {
		return a
	}
	m.left = xslices.Resize(m.left, a.Rows*a.Cols)
	tier.TransposeFloats(m.left, a.Cols, a.Values, a.colStep, a.Cols, a.Rows)
	return AsRows(m.left, a.Cols)
}

func addTo(dst, src []float32) {
	tier, _ := kernel.Chosen() // all tiers give the same sums, and Open reports the error
	tier.Add(dst, src)
}
