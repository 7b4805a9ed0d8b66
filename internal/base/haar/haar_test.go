package haar

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

// The sizes straddle a tile, a block and a chunk.
func sizes() []int { return []int{1, 2, 3, 5, 23, 24, 25, 64, 131, 200} }

func seed(i int) [32]byte { return Derive([32]byte{}, "test", i) }

func random(n int) []float64 {
	r, m := rand.New(rand.NewPCG(1, uint64(n))), make([]float64, n)
	for i := range m {
		m[i] = r.NormFloat64()
	}
	return m
}

func identity(d int) []float64 {
	m := make([]float64, d*d)
	for i := range d {
		m[i*d+i] = 1
	}
	return m
}

func dense(t *Transform) []float64 {
	m := identity(t.Dim())
	t.MulRight(m)
	return m
}

func transpose(m []float64, cols int) []float64 {
	out, rows := make([]float64, len(m)), len(m)/cols
	for i, v := range m {
		out[i%cols*rows+i/cols] = v
	}
	return out
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func requireClose(t *testing.T, got, want []float64) {
	t.Helper()
	for i := range want {
		if !(math.Abs(got[i]-want[i]) < 1e-13) {
			t.Fatalf("element %d of %d is %v, want %v", i, len(want), got[i], want[i])
		}
	}
}

// naiveMulRight is the textbook form: one reflection at a time, then its sign.
func naiveMulRight(seed [32]byte, d int, m []float64) {
	source := newNormals(seed)
	for k := range d {
		v := make([]float64, d-k)
		source.fill(v)
		sign := math.Copysign(1, v[0])
		v[0] += sign * math.Sqrt(dot(v, v))
		for row := range slices.Chunk(m, d) {
			step := 2 * dot(row[k:], v) / dot(v, v)
			for i := range v {
				row[k+i] -= step * v[i]
			}
			row[k] *= -sign
		}
	}
}

func TestBlockedFormMatchesNaive(t *testing.T) {
	for _, d := range sizes() {
		transform := New(seed(d), d)
		for _, count := range []int{1, 12, 13, 48, 101} {
			right := random(count * d)
			left, want := transpose(right, d), slices.Clone(right)
			naiveMulRight(seed(d), d, want)
			transform.MulRight(right)
			transform.MulLeftTransposed(left)
			requireClose(t, right, want)
			requireClose(t, left, transpose(want, d))
		}
	}
}

func TestOrthogonal(t *testing.T) {
	for _, d := range append(sizes(), 576) {
		m := dense(New(seed(d), d))
		gram := make([]float64, d*d)
		for i := range gram {
			gram[i] = dot(m[i/d*d:][:d], m[i%d*d:][:d])
		}
		requireClose(t, gram, identity(d))
	}
}

// Under Haar measure each element has mean 0, mean square 1/d and mean fourth power 3/(d(d+2)),
// and the trace has mean 0 and variance 1. Leaving out the signs gives a mean trace near -sqrt(d).
func TestMoments(t *testing.T) {
	const draws = 4000
	for _, d := range []int{2, 5, 26} {
		n := float64(d)
		check := func(what string, sum, mean, variance float64) {
			if got := sum / draws; math.Abs(got-mean) > 5*math.Sqrt(variance/draws) {
				t.Errorf("d=%d: mean %s is %.4f, want %.4f", d, what, got, mean)
			}
		}
		var traces, traceSquares float64
		sums, squares := make([]float64, d*d), make([]float64, d*d)
		for draw := range draws {
			var trace float64
			for i, v := range dense(New(seed(draw), d)) {
				sums[i] += v
				squares[i] += v * v
				if i%(d+1) == 0 {
					trace += v
				}
			}
			traces += trace
			traceSquares += trace * trace
		}
		check("trace", traces, 0, 1)
		check("squared trace", traceSquares, 1, 2)
		for i := range sums {
			check(fmt.Sprint("element ", i), sums[i], 0, 1/n)
			check(fmt.Sprint("square of element ", i), squares[i], 1/n, 3/(n*(n+2))-1/(n*n))
		}
	}
}

func TestNormalsPassKolmogorovSmirnov(t *testing.T) {
	x := make([]float64, 200_001)
	newNormals(seed(0)).fill(x)
	slices.Sort(x)
	n := float64(len(x))
	for i, v := range x {
		if gap := math.Abs(math.Erfc(-v/math.Sqrt2)/2 - float64(i)/n); gap > 1.95/math.Sqrt(n) {
			t.Fatalf("the distribution is off by %g at %g", gap, v)
		}
	}
}

func TestLog(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		x := math.Ldexp(1-r.Float64()/2, -r.IntN(1<<r.IntN(8)))
		if got, want := log(x), math.Log(x); math.Abs(got-want) > 1e-15*math.Abs(want) {
			t.Fatalf("log(%v) = %v, want %v", x, got, want)
		}
	}
}

func digest(m []float64) string {
	b, _ := binary.Append(nil, binary.LittleEndian, m)
	return fmt.Sprintf("%x", sha256.Sum256(b))
}

// These values are part of the shard format and the rotation protocol, on every CPU.
func TestGolden(t *testing.T) {
	derived := Derive([32]byte{1, 2, 3}, "stage", 2)
	// From Python's hmac module.
	if got, want := fmt.Sprintf("%x", derived), "374c40f5772ad76dfa000e76c40c7fe1e501310348db45ea0b4a9a205d88230d"; got != want {
		t.Errorf("Derive gives %s, want %s", got, want)
	}
	x := make([]float64, 1001)
	newNormals(derived).fill(x)
	if got, want := digest(x), "3eacaddb8e7bb4d53287c0b40c360c49e8fb39364b1f356c1d6033eb1815ca83"; got != want {
		t.Errorf("the normals hash to %s, want %s", got, want)
	}
	for _, k := range []kernel{plainKernel, fastestKernel()} {
		if got, want := digest(dense(newTransform(derived, 203, k))), "235c99bfa2647a17d7483aa3b31fa42bc1b67cfafab7868b895a1bcc44e899e9"; got != want {
			t.Errorf("kernel %d: the matrix hashes to %s, want %s", k, got, want)
		}
	}
}

func TestKernelsAgreeExactly(t *testing.T) {
	if fastestKernel() == plainKernel {
		t.Skip("this CPU has only the plain kernel")
	}
	for _, d := range sizes() {
		fast, plain := random(53*d), random(53*d)
		New(seed(d), d).MulRight(fast)
		newTransform(seed(d), d, plainKernel).MulRight(plain)
		if digest(fast) != digest(plain) {
			t.Errorf("d=%d: the kernels differ", d)
		}
	}
}

func TestRowsAreIndependentAndCallsMayOverlap(t *testing.T) {
	const d = 70
	transform := New(seed(0), d)
	whole, pieces := random(100*d), random(100*d)
	whole[0] = math.NaN()
	transform.MulRight(whole)
	var group sync.WaitGroup
	for piece := range slices.Chunk(pieces, 7*d) {
		group.Go(func() { transform.MulRight(piece) })
	}
	group.Wait()
	if !slices.Equal(whole[d:], pieces[d:]) {
		t.Error("a row's result depends on its neighbours")
	}
}

func TestF32IsF64RoundedOnce(t *testing.T) {
	const d = 53
	transform, narrow, wide := New(seed(0), d), make([]float32, d*d), random(d*d)
	for _, left := range []bool{false, true} {
		for i := range wide {
			narrow[i] = float32(wide[i])
			wide[i] = float64(narrow[i])
		}
		if left {
			LeftTransposed(transform, narrow)
			transform.MulLeftTransposed(wide)
		} else {
			Right(transform, narrow)
			transform.MulRight(wide)
		}
		if !slices.EqualFunc(narrow, wide, func(n float32, w float64) bool { return n == float32(w) }) {
			t.Errorf("left=%v: the results differ", left)
		}
	}
}

func TestErase(t *testing.T) {
	transform := New(seed(0), 30)
	held := [][]float64{transform.signs, transform.blocks[0].v, transform.blocks[1].v, transform.blocks[1].s[:]}
	transform.Erase()
	if left := slices.Concat(held...); dot(left, left) != 0 {
		t.Error("numbers survive Erase")
	}
	defer func() {
		if recover() == nil {
			t.Error("an erased transform multiplied")
		}
	}()
	transform.MulRight(make([]float64, 30))
}

func BenchmarkNew(b *testing.B) {
	for _, d := range []int{576, 960, 4096} {
		b.Run(fmt.Sprint(d), func(b *testing.B) {
			for b.Loop() {
				New(seed(0), d)
			}
		})
	}
}

func BenchmarkMulRight(b *testing.B)          { benchmarkSquare(b, (*Transform).MulRight) }
func BenchmarkMulLeftTransposed(b *testing.B) { benchmarkSquare(b, (*Transform).MulLeftTransposed) }

func benchmarkSquare(b *testing.B, multiply func(*Transform, []float64)) {
	for _, d := range []int{576, 960, 4096} {
		b.Run(fmt.Sprint(d), func(b *testing.B) {
			transform, m := New(seed(0), d), random(d*d)
			for b.Loop() {
				multiply(transform, m)
			}
			b.ReportMetric(2*math.Pow(float64(d), 3)*float64(b.N)/float64(b.Elapsed()), "GFLOP/s")
		})
	}
}
