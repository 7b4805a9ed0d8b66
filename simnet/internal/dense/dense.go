// Package dense is the matrix arithmetic that attacks need: products on the engine's kernels, and factorisations by gonum.
// Mismatched shapes are bugs, and panic.
package dense

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"github.com/gimbal/gimbal/internal/haar"
	"github.com/gimbal/gimbal/internal/kernel"
)

// A Matrix is row-major. Copies of the struct share their Data.
type Matrix struct {
	Rows, Cols int
	Data       []float32
}

// New returns a matrix of zeros.
func New(rows, cols int) Matrix { return Matrix{rows, cols, make([]float32, rows*cols)} }

// Of views data as rows of so many columns.
func Of(cols int, data []float32) Matrix { return Matrix{len(data) / cols, cols, data} }

// Identity returns the d x d identity.
func Identity(d int) Matrix {
	m := New(d, d)
	for i := range d {
		m.Data[i*d+i] = 1
	}
	return m
}

// Haar returns a uniformly random orthogonal matrix.
func Haar(d int, random *rand.Rand) Matrix {
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(random.Uint32())
	}
	wide := convert[float64](Identity(d).Data)
	haar.New(seed, d).MulRight(wide)
	return Of(d, convert[float32](wide))
}

// Stack puts matrices one above another.
func Stack(parts ...Matrix) Matrix {
	data := make([][]float32, len(parts))
	for i, part := range parts {
		data[i] = part.Data
	}
	return Of(parts[0].Cols, slices.Concat(data...))
}

// Row is a view of one row.
func (m Matrix) Row(i int) []float32 { return m.Data[i*m.Cols : (i+1)*m.Cols] }

// Slice is a view of rows [first, end).
func (m Matrix) Slice(first, end int) Matrix { return Of(m.Cols, m.Data[first*m.Cols:end*m.Cols]) }

// Clone returns a copy with its own data.
func (m Matrix) Clone() Matrix { return Matrix{m.Rows, m.Cols, slices.Clone(m.Data)} }

// T returns a transposed copy.
func (m Matrix) T() Matrix {
	const strip = 16
	t := New(m.Cols, m.Rows)
	for first := 0; first < m.Rows; first += strip {
		for j := range m.Cols {
			for i := first; i < min(first+strip, m.Rows); i++ {
				t.Data[j*m.Rows+i] = m.Data[i*m.Cols+j]
			}
		}
	}
	return t
}

// Scale multiplies m in place, and returns it.
func (m Matrix) Scale(factor float64) Matrix {
	for i := range m.Data {
		m.Data[i] *= float32(factor)
	}
	return m
}

// Add adds a multiple of other to m in place, and returns m.
func (m Matrix) Add(factor float64, other Matrix) Matrix {
	for i, v := range other.Data[:len(m.Data)] {
		m.Data[i] += float32(factor) * v
	}
	return m
}

// UnitRows scales each row that is not zero to length 1 in place, and returns m.
func (m Matrix) UnitRows() Matrix {
	for i := range m.Rows {
		if length := Norm(m.Row(i)); length > 0 {
			m.Slice(i, i+1).Scale(1 / length)
		}
	}
	return m
}

// Dot returns the inner product of two vectors.
func Dot(a, b []float32) (sum float64) {
	for i, v := range b[:len(a)] {
		sum += float64(a[i]) * float64(v)
	}
	return sum
}

// Norm returns a vector's length.
func Norm(v []float32) float64 { return math.Sqrt(Dot(v, v)) }

// Mul returns a b.
func Mul(a, b Matrix) Matrix { return MulT(a, b.T()) }

// TMul returns a' b, which sums over the rows of both.
func TMul(a, b Matrix) Matrix {
	const chunk = 1024
	sum := New(a.Cols, b.Cols)
	for first := 0; first < a.Rows; first += chunk {
		end := min(first+chunk, a.Rows)
		addProduct(sum, a.Slice(first, end).T(), b.Slice(first, end).T())
	}
	return sum
}

// MulT returns a b'. It is the cheapest of the products, since it transposes nothing.
func MulT(a, b Matrix) Matrix {
	product := New(a.Rows, b.Rows)
	addProduct(product, a, b)
	return product
}

var tier = sync.OnceValue(func() kernel.Tier {
	chosen, _ := kernel.Chosen() // After an error it is the generic one, and the engine reports the error.
	return chosen
})

// addProduct adds a b' to dst.
func addProduct(dst, a, b Matrix) {
	const (
		rowsAtOnce    = 96
		worthACoreOps = 1 << 24
	)
	if a.Cols != b.Cols {
		panic(fmt.Sprintf("dense: rows of %d times rows of %d", a.Cols, b.Cols))
	}
	packed := kernel.NewMatrix(kernel.F32, b.Rows, b.Cols, make([]byte, kernel.F32.PackedBytes(b.Rows, b.Cols)))
	for i := range b.Rows {
		tier().StoreRow(&packed, i, b.Row(i))
	}
	workers := min(runtime.GOMAXPROCS(0), 1+a.Rows*a.Cols*b.Rows/worthACoreOps)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for first := worker * rowsAtOnce; first < a.Rows; first += workers * rowsAtOnce {
				end := min(first+rowsAtOnce, a.Rows)
				tier().Multiply(&packed, &kernel.Product{
					Count: end - first, Src: a.Slice(first, end).Data, SrcStride: a.Cols,
					Dst: dst.Slice(first, end).Data, DstStride: dst.Cols, Add: true,
				})
			}
		})
	}
	running.Wait()
}

func convert[To, From float32 | float64](src []From) []To {
	dst := make([]To, len(src))
	for i, v := range src {
		dst[i] = To(v)
	}
	return dst
}
