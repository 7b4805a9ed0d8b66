package kernel

import (
	"unsafe"

	"github.com/x448/float16"
)

// Product describes Dst = Src W' for a Matrix W, a row of Src at a time.
type Product struct {
	Count int // rows of Src and Dst

	Src       []float32 // read by a float matrix
	Blocks    []Block   // Src quantised, read by a quantised matrix
	SrcStride int       // in values, for both

	Dst       []float32
	DstStride int
	Add       bool // add to Dst instead of replacing it

	// Next is the memory of the float matrices of the following products, in order, which are
	// fetched during this one. If it is empty, the memory just after the matrix is.
	Next [][]byte
}

// tile is the argument of the assembly: a few rows of Src against whole panels. Strides are in bytes.
type tile struct {
	dst, src, weights, scales         unsafe.Pointer
	dstStride, srcStride, panelStride int
	planeStride                       int
	fetch                             [Lookahead]uintptr // where a float matrix prefetches, at every Lookahead-th column
	fetchRun                          int                // Lookahead, or more if earlier rows have done the fetching; only AVX2 heeds it
	fetchAhead, fetchStep             int                // see pacePlanes and planFetch
	steps                             int                // columns of a float matrix, blocks of a quantised one
	panels, count                     int
	add                               bool
}

const (
	// maxTileCount is the most rows of Src that meet the weights on one trip through them.
	maxTileCount  = 18
	prefetchBytes = 2048
	cacheLine     = 64
	// Lookahead is how many of Product.Next are fetched side by side, since a core reads memory faster in several streams.
	Lookahead = 4
)

// Multiply computes p with the matrix m. It writes m.Rows() values to each row of p.Dst.
func (t Tier) Multiply(m *Matrix, p *Product) {
	if p.Count < 1 {
		return
	}
	args := m.tile(p)
	if t == Generic {
		multiplyGeneric(m, p)
		return
	}
	dst, src, step := args.dst, args.src, t.tileCount(m.format)
	for row := 0; row < p.Count; row += step {
		args.count = min(step, p.Count-row)
		args.dst, args.src = unsafe.Add(dst, row*args.dstStride), unsafe.Add(src, row*args.srcStride)
		if args.panels > 0 {
			t.multiplyTile(m.format, &args)
		}
		if m.rows%PanelRows != 0 {
			t.multiplyTail(m, p, args, row)
		}
		args.fetchRun = args.steps
	}
}

// tile checks every bound on the assembly's behalf.
func (m *Matrix) tile(p *Product) tile {
	if p.SrcStride < 0 || p.DstStride < 0 {
		panic("kernel: negative stride")
	}
	_ = p.Dst[(p.Count-1)*p.DstStride+m.rows-1]
	args := tile{
		dst: unsafe.Pointer(&p.Dst[0]), dstStride: 4 * p.DstStride, add: p.Add,
		weights: unsafe.Pointer(&m.data[0]), panelStride: m.panelBytes, panels: m.rows / PanelRows,
	}
	last := (p.Count-1)*p.SrcStride + m.cols - 1
	if m.format.Quantised() {
		_ = p.Blocks[last/BlockSize]
		args.scales, args.planeStride = unsafe.Pointer(&m.scales[0]), m.planeBytes
		args.src, args.steps = unsafe.Pointer(&p.Blocks[0]), m.cols/BlockSize
		args.srcStride = p.SrcStride / BlockSize * int(unsafe.Sizeof(Block{}))
		args.pacePlanes(p.Count)
	} else {
		_ = p.Src[last]
		args.src, args.steps, args.srcStride = unsafe.Pointer(&p.Src[0]), m.cols, 4*p.SrcStride
		args.planFetch(m.format.RowBytes(PanelRows), p.Next)
	}
	return args
}

// pacePlanes says how far ahead AVX2 prefetches the planes, if at all, and spreads that over the pairs of rows that meet a block.
// The CPU follows such streams by itself, and prefetching further ahead than this was measured to hinder it.
func (args *tile) pacePlanes(count int) {
	switch {
	case count <= 2:
		args.fetchAhead, args.fetchStep = 3*cacheLine, cacheLine
	case count <= 4:
		args.fetchAhead, args.fetchStep = 16*cacheLine, cacheLine/2
	case count <= 6:
		args.fetchAhead, args.fetchStep = 12*cacheLine, cacheLine/3+1
	}
}

// planFetch takes the last quarter of the first of next, the third quarter of the second, and so
// on. Over a run of products, each matrix is then fetched whole and in order.
func (args *tile) planFetch(columnBytes int, next [][]byte) {
	args.fetchRun = Lookahead
	if len(next) == 0 {
		for i := range args.fetch {
			args.fetch[i] = uintptr(args.weights) + uintptr(prefetchBytes+i*columnBytes)
		}
		args.fetchStep = Lookahead * columnBytes
		return
	}
	for i := range args.fetch {
		memory := next[min(i, len(next)-1)]
		args.fetch[i] = uintptr(unsafe.Pointer(unsafe.SliceData(memory))) + uintptr(len(memory)/Lookahead*(Lookahead-1-i))
	}
	args.fetchStep = columnBytes
}

// multiplyTail runs a last panel that is only partly used, through a buffer that has room for all of it.
func (t Tier) multiplyTail(m *Matrix, p *Product, args tile, row int) {
	var sums [maxTileCount][PanelRows]float32
	done := args.panels * PanelRows
	args.weights = unsafe.Add(args.weights, args.panels*args.panelStride)
	if args.scales != nil {
		args.scales = unsafe.Add(args.scales, done*args.steps*scaleBytes)
	}
	args.dst, args.dstStride, args.panels, args.add = unsafe.Pointer(&sums), 4*PanelRows, 1, false
	t.multiplyTile(m.format, &args)
	for i := range args.count {
		p.store(row+i, done, sums[i][:m.rows-done])
	}
}

func (p *Product) store(row, first int, sums []float32) {
	dst := p.Dst[row*p.DstStride+first:][:len(sums)]
	if !p.Add {
		copy(dst, sums)
		return
	}
	for i, sum := range sums {
		dst[i] += sum
	}
}

func multiplyGeneric(m *Matrix, p *Product) {
	for first := 0; first < m.rows; first += PanelRows {
		panel := m.Slice(first, PanelRows)
		for row := 0; row < p.Count; row += maxTileCount {
			var buffer [maxTileCount][PanelRows]float32
			sums := buffer[:min(maxTileCount, p.Count-row)]
			if m.format.Quantised() {
				sumBlocks(sums, &panel, p.Blocks[row*p.SrcStride/BlockSize:], p.SrcStride/BlockSize)
			} else {
				sumFloats(sums, &panel, p.Src[row*p.SrcStride:], p.SrcStride)
			}
			for i := range sums {
				p.store(row+i, first, sums[i][:panel.rows])
			}
		}
	}
}

func sumFloats(sums [][PanelRows]float32, panel *Matrix, src []float32, stride int) {
	var widened [PanelRows]float32
	for c := range panel.cols {
		column := &widened
		if panel.format == F32 {
			column = (*[PanelRows]float32)(view[float32](panel.data)[c*PanelRows:])
		} else {
			for r, half := range view[float16.Float16](panel.data)[c*PanelRows:][:PanelRows] {
				widened[r] = half.Float32()
			}
		}
		for i := range sums {
			x, sum := src[i*stride+c], &sums[i]
			for r, w := range column {
				sum[r] += x * w
			}
		}
	}
}

// sumBlocks takes exact integer products. It uses neither the bounds nor the counters of a Block.
func sumBlocks(sums [][PanelRows]float32, panel *Matrix, src []Block, stride int) {
	var quants [BlockSize]int8
	for b := range panel.cols / BlockSize {
		for r := range panel.rows {
			scale := panel.block(r, b, &quants)
			for i := range sums {
				x := &src[i*stride+b]
				sums[i][r] += float32(x.dot(&quants)) * (scale * x.scale)
			}
		}
	}
}

func (b *Block) dot(weights *[BlockSize]int8) (sum int32) {
	for i := 0; i <= BlockSize-groupSize; i += groupSize {
		x, w, steps := b.quants[i:i+groupSize], weights[i:i+groupSize], &b.halves[i/halfBlock].steps
		sum += (int32(x[0])*int32(w[0])+int32(x[1])*int32(w[1]))*int32(steps[0]) + (int32(x[2])*int32(w[2])+int32(x[3])*int32(w[3]))*int32(steps[1])
	}
	return sum
}
