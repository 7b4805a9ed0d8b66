package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"
)

var (
	formats = map[string]Format{"f32": F32, "f16": F16, "q8_0": Q8, "q4_0": Q4}
	nan     = float32(math.NaN())
	inf     = float32(math.Inf(1))
)

func eachTier(t *testing.T, test func(*testing.T, Tier, *rand.Rand)) {
	for _, tier := range Supported() {
		t.Run(tier.String(), func(t *testing.T) { test(t, tier, rand.New(rand.NewPCG(7, 7))) })
	}
}

func wantClose(t *testing.T, what string, got, want []float32, relative, absolute float32) {
	t.Helper()
	for i := range want {
		if !(abs(got[i]-want[i]) <= absolute+relative*abs(want[i])) {
			t.Fatalf("%s: value %d is %g, want %g", what, i, got[i], want[i])
		}
	}
}

func quantised(tier Tier, src []float32) []Block {
	blocks := make([]Block, len(src)/BlockSize)
	for i := range blocks {
		blocks[i] = Block{halves: [2]sets{{[2]int16{2, 3}, [2]int16{4, 5}}, {[2]int16{6, 7}, [2]int16{8, 9}}}, scale: nan, counter: 9}
	}
	tier.Quantise(blocks, src)
	return blocks
}

func dequantised(blocks []Block) (values []float32) {
	for _, b := range blocks {
		for i, q := range b.quants {
			values = append(values, float32(q)*float32(b.halves[i/16].steps[i/2%2])*b.scale)
		}
	}
	return values
}

// textbook computes p in f64 from the matrix's rows, knowing nothing of panels.
func textbook(m *Matrix, p *Product) {
	src, weights := p.Src, make([]float32, m.cols)
	if m.format.Quantised() {
		src = dequantised(p.Blocks)
	}
	for r := range m.rows {
		m.Row(r, weights)
		for i := range p.Count {
			sum := 0.0
			for c, w := range weights {
				sum += float64(w) * float64(src[i*p.SrcStride+c])
			}
			p.store(i, r, []float32{float32(sum)})
		}
	}
}

func TestMultiply(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for name, format := range formats {
			for _, shape := range [][2]int{{1, 32}, {17, 64}, {32, 1}, {32, 32}, {33, 7}, {64, 96}, {95, 160}, {96, 45}} {
				rows, cols := shape[0], shape[1]
				if format.Quantised() && cols%BlockSize != 0 {
					continue
				}
				m := randomMatrix(random, format, rows, cols)
				for _, count := range []int{1, 2, 3, 4, 5, 6, 7, maxTileCount + 2} {
					checkProduct(t, fmt.Sprintf("%s %dx%d by %d", name, rows, cols, count), tier, random, &m, count)
				}
			}
		}
	})
}

// checkProduct leaves gaps between rows and starts from a dirty output, all of which it compares.
func checkProduct(t *testing.T, what string, tier Tier, random *rand.Rand, m *Matrix, count int) {
	p := Product{Count: count, SrcStride: m.cols + BlockSize, DstStride: m.rows + 3}
	p.Src = randomValues(random, count*p.SrcStride)
	p.Blocks = quantised(tier, p.Src)
	dirty := randomValues(random, count*p.DstStride+PanelRows)
	for _, p.Add = range []bool{false, true} {
		run := func(multiply func(*Matrix, *Product)) []float32 {
			p.Dst = slices.Clone(dirty)
			multiply(m, &p)
			return p.Dst
		}
		got := run(tier.Multiply)
		wantClose(t, what+" against the twin", got, run(Generic.Multiply), 1e-5, 1e-4)
		wantClose(t, what+" against f64", got, run(textbook), 1e-5, 1e-4)
		wantClose(t, what+" against a row at a time", got, run(func(m *Matrix, p *Product) {
			for i := range count {
				at := i * p.SrcStride
				tier.Multiply(m, &Product{Count: 1, Src: p.Src[at:], Blocks: p.Blocks[at/BlockSize:], Dst: p.Dst[i*p.DstStride:], Add: p.Add})
			}
		}), 0, 0)
	}
}

func TestViews(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for name, format := range formats {
			m := randomMatrix(random, format, 100, 64)
			part := m.Slice(32, 40)
			if !format.Quantised() {
				part = part.Narrow(21)
			}
			got, want := make([]float32, 64), make([]float32, 64)
			part.Row(39, got)
			m.Row(71, want)
			wantClose(t, name, got, want[:part.Cols()], 0, 0)
			checkProduct(t, name, tier, random, &part, 4)
		}
	})
}

// The 16-bit sums are at their limits when weights are extreme and activations are equal in size.
func TestIntegerSumsAreExactAtTheExtremes(t *testing.T) {
	checkExtremes(t, Q8, [2]byte{0x7f, 0x80})
	checkExtremes(t, Q4, [2]byte{0xff, 0x00})
}

func checkExtremes(t *testing.T, format Format, extremes [2]byte) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		const rows = 256
		m := NewMatrix(format, rows, BlockSize, make([]byte, format.PackedBytes(rows, BlockSize)))
		for r := range rows {
			row := binary.LittleEndian.AppendUint16(nil, float16.Fromfloat32(1).Bits())
			for c := range BlockSize {
				row = append(row, extremes[r>>(c%8)&1])
			}
			m.SetRow(r, row)
		}
		src, got, want := make([]float32, BlockSize), make([]float32, rows), make([]float32, rows)
		for trial := range 300 {
			for i := range 8 {
				src[i] = float32(random.IntN(3) - 1)
			}
			for i := range slices.Backward(src) {
				src[i] = src[i%8] * (1 + float32(trial%3)*random.Float32()/50)
			}
			blocks := quantised(tier, src)
			blocks[0].scale = 1
			tier.Multiply(&m, &Product{Count: 1, Blocks: blocks, Dst: got})
			Generic.Multiply(&m, &Product{Count: 1, Blocks: blocks, Dst: want})
			wantClose(t, fmt.Sprint(src), got, want, 0, 0)
		}
	})
}

func TestSetRowReadsGGUF(t *testing.T) {
	want := make([]float32, 64)
	files := map[Format][]byte{}
	for i := range want {
		quant, scale := int8(4*i-128), []float32{0.5, -0.125}[i/BlockSize]
		want[i] = float32(quant) * scale
		files[F32] = binary.LittleEndian.AppendUint32(files[F32], math.Float32bits(want[i]))
		files[F16] = binary.LittleEndian.AppendUint16(files[F16], float16.Fromfloat32(want[i]).Bits())
		if i%BlockSize == 0 {
			files[Q8] = binary.LittleEndian.AppendUint16(files[Q8], float16.Fromfloat32(scale).Bits())
		}
		files[Q8] = append(files[Q8], byte(quant))
	}
	for format, file := range files {
		wantRow(t, format, file, want)
	}
}

// In q4_0, byte i of a block holds value i in its low nibble and value i+16 in its high one, each plus 8.
func TestSetRowReadsNibbles(t *testing.T) {
	var file []byte
	want := make([]float32, 64)
	for b, scale := range []float32{0.5, -0.125} {
		file = binary.LittleEndian.AppendUint16(file, float16.Fromfloat32(scale).Bits())
		for low := range 16 {
			high := (5*low + 3 + b) % 16
			file = append(file, byte(high<<4|low))
			want[32*b+low], want[32*b+16+low] = float32(low-8)*scale, float32(high-8)*scale
		}
	}
	wantRow(t, Q4, file, want)
}

func wantRow(t *testing.T, format Format, file []byte, want []float32) {
	m := NewMatrix(format, 70, 64, make([]byte, format.PackedBytes(70, 64)))
	m.SetRow(51, file)
	got := make([]float32, 64)
	m.Row(51, got)
	wantClose(t, fmt.Sprint("format ", format), got, want, 0, 0)
}

func TestStoreSaturates(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		const n = 75
		values := randomValues(random, n)
		values[1], values[2], values[3], values[n-1] = 1e6, -inf, 1e-6, -7e4
		rounded := make([]float32, n)
		for i, v := range values {
			rounded[i] = float16.Fromfloat32(v).Float32()
		}
		rounded[1], rounded[2], rounded[n-1] = 65504, -65504, -65504

		m, got := randomMatrix(random, F16, n, n), make([]float32, n)
		tier.StoreRow(&m, 40, values)
		m.Row(40, got)
		wantClose(t, "row", got, rounded, 0, 0)
		tier.StoreColumn(&m, 9, values)
		for r := range n {
			m.Row(r, got)
			wantClose(t, "column", got[9:], rounded[r:r+1], 0, 0)
		}
	})
}

func TestQuantise(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for _, size := range []float32{0, 1e-42, 1e-10, 1, 25000, 1e30} {
			src := randomValues(random, 40*BlockSize)
			src[5] *= 100
			Generic.Scale(src, src, size)
			blocks, twin := quantised(tier, src), quantised(Generic, src)
			if tier.quantiseEvenly(blocks, src); !slices.Equal(blocks, twin) {
				t.Fatalf("values near %g: the even blocks differ from the twin's", size)
			}
			tier.Quantise(blocks, src)
			if tier.quantiseTwin(twin, src); !slices.Equal(blocks, twin) {
				t.Fatalf("values near %g: the blocks differ from the twin's", size)
			}
			for i, b := range blocks {
				values := src[i*BlockSize:][:BlockSize]
				peak := max(slices.Max(values), -slices.Min(values), leastPeak)
				wantClose(t, "round trip", dequantised([]Block{b}), values, 0, 2.03*peak/127)
			}
		}
	})
}

func TestElementWise(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for _, n := range []int{1, 7, 8, 9, 31, 64, 100, 963} {
			for _, size := range []float32{1e-3, 1, 30, 25000} {
				src, up := randomValues(random, n), randomValues(random, n)
				Generic.Scale(src, src, size)
				checkElementWise(t, tier, src, up)
			}
		}
	})
}

func checkElementWise(t *testing.T, tier Tier, src, up []float32) {
	n := len(src)
	padded := func() []float32 { return append(slices.Clone(src), slices.Repeat([]float32{99}, 16-n%Lanes)...) }
	normal, gated, weights := padded(), padded(), make([]float32, len(padded()))
	squares, total := 0.0, 0.0
	for _, v := range src {
		squares += float64(v) * float64(v)
	}
	peak := slices.Max(src)
	for i, v := range src {
		normal[i] = float32(float64(v) / math.Sqrt(squares/float64(n)+1e-5))
		gated[i] = float32(float64(v) / (1 + math.Exp(float64(-v))) * float64(up[i]))
		weights[i] = float32(math.Exp(float64(v - peak)))
		total += float64(weights[i])
	}

	got := padded()
	clear(got[:n])
	tier.Normalise(got, src, 1e-5)
	wantClose(t, "Normalise", got, normal, 1e-6, 0)
	got = padded()
	tier.SwiGLU(got[:n], up)
	wantClose(t, "SwiGLU", got, gated, 1e-6, 1e-25)
	got = padded()
	largest, sum := tier.SoftmaxPeak(got, n)
	wantClose(t, "Softmax", append(got, largest, sum), append(weights, peak, float32(total)), 1e-6, 1e-25)
}

func TestNaNIsNotHidden(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for name, format := range formats {
			m := randomMatrix(random, format, 32, 32)
			src, dst := randomValues(random, 32), make([]float32, 32)
			src[3] = nan
			tier.Normalise(src, src, 1e-5)
			tier.Multiply(&m, &Product{Count: 1, Src: src, Blocks: quantised(tier, src), Dst: dst})
			tier.SwiGLU(dst, randomValues(random, 32))
			if sum := tier.Softmax(dst, 32); !math.IsNaN(float64(sum)) {
				t.Errorf("%s: a NaN became %g", name, sum)
			}
		}
	})
}

func TestShortBuffersPanicBeforeTheAssembly(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		floats, q8 := randomMatrix(random, F16, 32, 32), randomMatrix(random, Q8, 32, 32)
		whole, short := make([]float32, 64), make([]float32, 63, 64)
		integers, bytes := make([]int32, 64), make([]byte, 128)
		for name, call := range map[string]func(){
			"dst":      func() { tier.Multiply(&floats, &Product{Count: 2, Src: whole, Dst: short, DstStride: 32}) },
			"src":      func() { tier.Multiply(&floats, &Product{Count: 2, Src: short, SrcStride: 32, Dst: whole}) },
			"blocks":   func() { tier.Multiply(&q8, &Product{Count: 2, Blocks: make([]Block, 1), SrcStride: 32, Dst: whole}) },
			"quantise": func() { tier.Quantise(make([]Block, 1, 2), whole) },
			"scale":    func() { tier.Scale(short, whole, 1) },
			"swiglu":   func() { tier.SwiGLU(whole, short) },
			"sums":     func() { tier.MultiplyResidues(integers[:3], bytes, bytes[:32], 1, 32, 32) },
			"bands":    func() { tier.MultiplyResidues(integers, bytes, bytes[:32], 1, 32, 33) },
			"gradient": func() { tier.AddTransposedResidues(integers[:64], make([]byte, 32*32), bytes[:63], 32, 32) },
			"reduce":   func() { tier.Reduce(bytes[:63], integers, 251) },
			"add":      func() { tier.AddResidues(bytes, bytes, bytes[:127], 251) },
			"sift":     func() { tier.Sift(bytes[:127], bytes, 251) },
			"round":    func() { tier.Round(integers[:63], whole, 1) },
			"combine":  func() { tier.Combine(integers, []Term{{bytes[:63], 1}}, 251) },
			"steps":    func() { tier.AddScaled(whole, integers, 1, short) },
			"softmax":  func() { tier.Softmax(short, 64) },
		} {
			func() {
				defer func() {
					if recover() == nil {
						t.Errorf("%s: no panic", name)
					}
				}()
				call()
			}()
		}
	})
}

func TestSelfCheckPasses(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		if err := tier.selfCheck(); err != nil {
			t.Fatal(err)
		}
	})
}

// tools/arm64/run.sh says which tiers the CPU has, so that one which goes undetected cannot go untested.
func TestSupported(t *testing.T) {
	want := os.Getenv("GIMBAL_TEST_TIERS")
	if want == "" {
		t.Skip("set GIMBAL_TEST_TIERS to the tiers that this CPU has")
	}
	tiers := Supported()
	if got := fmt.Sprintf("%v", tiers); got != "["+want+"]" {
		t.Errorf("found the tiers %s, want %s", got, want)
	}
	if got, err := choose("", tiers, Tier.selfCheck); got != tiers[len(tiers)-1] || err != nil {
		t.Errorf("chose %v, %v", got, err)
	}
	for _, tier := range tiers {
		if got, err := choose(tier.String(), tiers, Tier.selfCheck); got != tier || err != nil {
			t.Errorf("asked for %v, and got %v, %v", tier, got, err)
		}
	}
}

func TestChoose(t *testing.T) {
	all := []Tier{Generic, AVX2, AVX512}
	for _, c := range []struct {
		setting           string
		supported, broken []Tier
		want              Tier
		refusal           string
	}{
		{"", all, nil, AVX512, ""},
		{"", all[:2], nil, AVX2, ""},
		{"", all, all[2:], AVX2, ""},
		{"", all, all[1:], Generic, ""},
		{" AVX2\r\n", all, nil, AVX2, ""},
		{"generic", all, nil, Generic, ""},
		{"avx512", all[:2], nil, Generic, "runs only [generic avx2]"},
		{"sse", all, nil, Generic, `"sse"`},
		{"avx512", all, all[2:], Generic, "self-check"},
	} {
		got, err := choose(c.setting, c.supported, func(tier Tier) error {
			if slices.Contains(c.broken, tier) {
				return errors.New("mismatch")
			}
			return nil
		})
		if got != c.want || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

// BenchmarkMultiply runs from cache, so it shows the arithmetic's limit and not the memory's.
func BenchmarkMultiply(b *testing.B) {
	const rows, cols = 64, 960
	random := rand.New(rand.NewPCG(1, 2))
	for _, tier := range Supported() {
		for _, name := range []string{"q4_0", "q8_0", "f16", "f32"} {
			for _, count := range []int{1, 48} {
				m := randomMatrix(random, formats[name], rows, cols)
				src := randomValues(random, count*cols)
				p := Product{Count: count, Src: src, Blocks: quantised(tier, src), SrcStride: cols, Dst: make([]float32, count*rows), DstStride: rows}
				b.Run(fmt.Sprintf("%v/%s/%d", tier, name, count), func(b *testing.B) {
					for b.Loop() {
						tier.Multiply(&m, &p)
					}
					b.ReportMetric(float64(b.N*count*rows*cols)/b.Elapsed().Seconds()/1e9, "Gmul/s")
				})
			}
		}
	}
}
