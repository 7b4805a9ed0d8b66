// Package dense is the matrix arithmetic that attacks need: products on the engine's kernels, and factorisations by gonum.
// Mismatched shapes are bugs, and panic.
package dense

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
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
	m := Identity(d)
	haar.Right(haar.New(Seed(random), d), m.Data)
	return m
}

// Seed draws the seed of a transform or a key.
func Seed(random *rand.Rand) (seed [32]byte) {
	for i := range seed {
		seed[i] = byte(random.Uint32())
	}
	return seed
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
	blas32.Axpy(float32(factor), other.vector(), m.vector())
	return m
}

// Mean returns the mean of the rows, as one row.
func (m Matrix) Mean() Matrix {
	mean := New(1, m.Cols)
	for i := range m.Rows {
		mean.Add(1/float64(m.Rows), m.Slice(i, i+1))
	}
	return mean
}

// Centre takes a row from each of m's in place, and returns m.
func (m Matrix) Centre(row Matrix) Matrix {
	for i := range m.Rows {
		m.Slice(i, i+1).Add(-1, row)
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

// AddNoise adds Gaussian noise to each row in place, of so many times the row's length, and returns m.
func (m Matrix) AddNoise(level float64, random *rand.Rand) Matrix {
	for i := range m.Rows {
		row := m.Row(i)
		spread := level * Norm(row) / math.Sqrt(float64(m.Cols))
		for j := range row {
			row[j] += float32(spread * random.NormFloat64())
		}
	}
	return m
}

// LogSumExp returns the log of the sum of the values' exponentials: what softmax divides by.
func LogSumExp(values []float32) float64 {
	var sum float64
	most := slices.Max(values)
	for _, v := range values {
		sum += math.Exp(float64(v - most))
	}
	return float64(most) + math.Log(sum)
}

// Dot returns the inner product of two vectors.
func Dot(a, b []float32) float64 { return blas32.Implementation().Dsdot(len(a), a, 1, b, 1) }

// Norm returns a vector's length.
func Norm(v []float32) float64 { return math.Sqrt(Dot(v, v)) }

// Mul returns a b.
func Mul(a, b Matrix) Matrix { return multiply(a.view(), b.view()) }

// TMul returns a' b, which sums over the rows of both.
func TMul(a, b Matrix) Matrix {
	const chunk = 1024 // rows that stay in the cache
	sum := New(a.Cols, b.Cols)
	for first := 0; first < a.Rows; first += chunk {
		end := min(first+chunk, a.Rows)
		Pool().MultiplyAdd(sum.view(), a.Slice(first, end).view().T(), b.Slice(first, end).view())
	}
	return sum
}

// MulT returns a b'.
func MulT(a, b Matrix) Matrix { return multiply(a.view(), b.view().T()) }

// Pool runs every product, and lasts as long as the process. Its workers sleep while it is idle.
var Pool = sync.OnceValue(func() *engine.Pool { return engine.NewPool(0) })

func (m Matrix) vector() blas32.Vector { return blas32.Vector{N: len(m.Data), Inc: 1, Data: m.Data} }

func (m Matrix) view() engine.Dense { return engine.AsRows(m.Data, m.Cols) }

func multiply(a, b engine.Dense) Matrix {
	product := New(a.Rows, b.Cols)
	Pool().Multiply(product.view(), a, b)
	return product
}

func convert[To, From float32 | float64](src []From) []To {
	dst := make([]To, len(src))
	for i, v := range src {
		dst[i] = To(v)
	}
	return dst
}
