package kernel

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/x448/float16"
)

// selfCheck compares the tier with the Go twins on a small input that reaches every variant of every routine.
func (t Tier) selfCheck() error {
	got, want := t.exercise(t.Quantise), Generic.exercise(t.quantiseTwin)
	for i := range want {
		if !(abs(got[i]-want[i]) <= 1e-3*(1+abs(want[i]))) {
			return fmt.Errorf("result %d is %g in %v and %g in plain Go", i, got[i], t, want[i])
		}
	}
	if !slices.Equal(t.exerciseResidues(), Generic.exerciseResidues()) {
		return fmt.Errorf("the residues differ in %v and in plain Go", t)
	}
	return nil
}

// exerciseResidues reaches the routines whose results are exact.
func (t Tier) exerciseResidues() (results []int32) {
	const rows, cols, maxTokens, prime = stackRows, 3 * residueLanes, 9, 251
	random := rand.New(rand.NewPCG(1, 1))
	w, x := randomResidues(random, rows*cols, prime), randomResidues(random, maxTokens*cols, prime)
	sums := make([]int32, maxTokens*cols)
	for _, tokens := range []int{1, 2, 3, maxTokens} {
		t.MultiplyResidues(sums, w, x[:tokens*cols], rows/Bands, cols, rows/Bands*cols)
		t.AddTransposedResidues(sums[:tokens*cols], w, x, cols, cols)
		results = append(results, sums...)
	}
	t.Reduce(x, sums, prime)
	t.AddResidues(x, x, w, prime)
	x = x[:t.Sift(x, slices.Clone(x), prime)]
	for _, v := range x {
		results = append(results, int32(v))
	}
	for _, p := range []int32{prime, prime - 2} {
		if t.AreResidues(w, p) {
			results = append(results, p)
		}
	}
	floats, integers := randomValues(random, cols), sums[:cols]
	squares := t.Round(integers, floats, t.SumSquares(floats))
	results = append(append(results, integers...), int32(squares))
	t.Combine(integers, []Term{{w, 1 << 33}, {x, -12345}}, 1<<31+1)
	t.AddScaled(floats, integers, 1e-9, floats)
	for _, v := range floats {
		results = append(results, int32(math.Float32bits(v)))
	}
	return append(results, integers...)
}

func randomResidues(random *rand.Rand, n int, prime int32) []byte {
	values := make([]byte, n)
	for i := range values {
		values[i] = byte(random.Int32N(prime) - prime/2)
	}
	return values
}

func (t Tier) exercise(quantise func([]Block, []float32)) []float32 {
	const rows, cols, maxCount = 2 * PanelRows, 2 * BlockSize, 7
	random := rand.New(rand.NewPCG(1, 1))
	src := randomValues(random, maxCount*cols)
	blocks := make([]Block, len(src)/BlockSize)
	t.quantiseEvenly(blocks, src)
	var results []float32
	for _, b := range blocks {
		results = append(results, b.scale*float32(b.dot(&blocks[0].quants)))
	}

	quantise(blocks, src)
	dst := make([]float32, maxCount*rows)
	for _, format := range []Format{F32, F16, Q8, Q4} {
		m := randomMatrix(random, format, rows, cols)
		if format == F16 {
			t.StoreColumn(&m, 0, src)
		}
		for count := 1; count <= maxCount; count++ {
			for _, add := range []bool{false, true} {
				t.Multiply(&m, &Product{Count: count, Src: src, Blocks: blocks, SrcStride: cols, Dst: dst, DstStride: rows, Add: add})
			}
			results = append(results, dst...)
		}
	}
	t.Normalise(dst[:cols], src[:cols], 1e-5)
	t.SwiGLU(dst[:cols], src[cols:])
	t.SwiGLUBackward(dst[cols+1:][:cols], dst[2*cols+1:], src)
	t.RotateHalves(dst[4*cols:][:cols], dst[5*cols:], src, src[cols:], -1)
	t.RotateNeighbours(dst[6*cols:][:cols], src, src[cols:], -1)
	results = append(results, float32(t.NextAbove(src, 1, 2)), float32(t.NextAbove(src, 1, 9)))
	dst[cols], dst[3*cols+1] = t.SoftmaxPeak(src, cols-1)
	return slices.Concat(results, dst, src)
}

func randomValues(random *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func randomMatrix(random *rand.Rand, format Format, rows, cols int) Matrix {
	m := NewMatrix(format, rows, cols, make([]byte, format.PackedBytes(rows, cols)))
	for r := range rows {
		if !format.Quantised() {
			Generic.StoreRow(&m, r, randomValues(random, cols))
			continue
		}
		row := make([]byte, format.RowBytes(cols))
		for i := range row {
			row[i] = byte(random.Uint32())
		}
		for b := 0; b < len(row); b += format.fileBlock() {
			binary.LittleEndian.PutUint16(row[b:], float16.Fromfloat32(random.Float32()/64).Bits())
		}
		m.SetRow(r, row)
	}
	return m
}
