package calibrate

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"gonum.org/v1/gonum/mat"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// The publisher's tests compare whole calibrated models with plainly rounded ones.

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// correlated returns inputs in which each column leans on the one before.
func correlated(random *rand.Rand, tokens, width int) engine.Dense {
	x := engine.NewDense(tokens, width)
	for i := range x.Values {
		x.Values[i] = float32(random.NormFloat64()) + 0.9*x.Values[max(i-1, 0)]
	}
	return x
}

func TestTheFactorMatchesGonum(t *testing.T) {
	const tokens, width, damping = 300, 3 * blockLen, 0.02
	random := rand.New(rand.NewPCG(1, 2))
	x, weights, weighted := correlated(random, tokens, width), make([]float32, tokens), mat.NewDense(tokens, width, nil)
	for token := range weights {
		weights[token] = random.Float32()
		for i, v := range x.Row(token) {
			weighted.Set(token, i, float64(v*weights[token]))
		}
	}
	var h mat.SymDense
	h.SymOuterK(1, weighted.T())
	mean := h.Trace() / width
	for i := range width {
		h.SetSym(i, i, h.At(i, i)*(1+damping)+leastDamping*mean)
	}
	var cholesky mat.Cholesky
	var want mat.TriDense
	cholesky.Factorize(&h)
	cholesky.LTo(&want)

	m := newMoments(width)
	m.add(x, weights)
	m.reset()
	m.add(rows(x, 0, 170), weights)
	m.add(rows(x, 170, tokens), weights[170:])
	must(t, m.factor(damping))
	for i := range width {
		for k := range i + 1 {
			if got := m.panels[k/blockLen].Row(i - k/blockLen*blockLen)[k%blockLen]; !(math.Abs(float64(got)-want.At(i, k)) < 1e-3) {
				t.Fatalf("element (%d, %d) is %g, want %g", i, k, got, want.At(i, k))
			}
		}
	}
}

func TestInputsThatSayLittle(t *testing.T) {
	for _, value := range []float32{0, 1, 1e30, float32(math.NaN())} {
		m := newMoments(2 * blockLen)
		m.add(engine.AsRows(slices.Repeat([]float32{value}, m.width), m.width), []float32{1})
		if err := m.factor(0.01); (err == nil) != (value <= 1) {
			t.Fatalf("inputs of %g: %v", value, err)
		} else if err != nil {
			continue
		}
		c := newCoupling(m.panels[1])
		for _, weights := range []block{{}, {5: -2, 6: 1}} {
			scale, levels := c.round(weights)
			for k, level := range levels {
				if !(math.Abs(float64(scale*float32(level)-weights[k])) < 0.3) {
					t.Errorf("inputs of %g: %g became %d times %g", value, weights[k], level, scale)
				}
			}
		}
	}
}

func TestFeedbackLowersTheErrorOfTheOutput(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	cost := func(c coupling, x engine.Dense) (sum float64) {
		random := rand.New(rand.NewPCG(5, 6))
		for range 100 {
			var weights block
			for k := range weights {
				weights[k] = float32(random.NormFloat64())
			}
			scale, levels := c.round(weights)
			if slices.Min(levels[:]) < -8 || slices.Max(levels[:]) > 7 {
				t.Fatalf("levels %v", levels)
			}
			for token := range x.Rows {
				var miss float32
				for k, v := range x.Row(token) {
					miss += v * (weights[k] - scale*float32(levels[k]))
				}
				sum += float64(miss * miss)
			}
		}
		return sum
	}
	m := newMoments(blockLen)
	m.add(correlated(random, 1000, blockLen), slices.Repeat([]float32{1}, 1000))
	must(t, m.factor(0.01))
	feedback := newCoupling(m.panels[0])
	unseen := correlated(random, 200, blockLen)
	// In theory the ratio is 1 - 0.9^2.
	if ratio := cost(feedback, unseen) / cost(coupling{pivots: feedback.pivots}, unseen); !(ratio < 0.35) {
		t.Errorf("feedback leaves %.2f of the error", ratio)
	}
}

func TestTextAsPeopleSaveIt(t *testing.T) {
	const clean = "Zoë wrote\ntwo lines.\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	must(t, err)
	path := filepath.Join(t.TempDir(), "text")
	for saved, valid := range map[string]bool{clean: true, "\ufeff" + windows: true, utf16: true, "Zo\xeb": false, "PK\x03\x04\x00": false} {
		must(t, os.WriteFile(path, []byte(saved), 0o600))
		if got, err := ReadText(path); valid && got != clean || !valid && (err == nil || !strings.Contains(err.Error(), "save it as UTF-8")) {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
	must(t, os.Truncate(path, maxFileBytes+1))
	if _, err := ReadText(path); err == nil || !strings.Contains(err.Error(), "over 64 MiB") {
		t.Errorf("a huge file gave %v", err)
	}
}

func TestWindowsComeFromAllOverTheText(t *testing.T) {
	dir := t.TempDir()
	must(t, testmodel.Write(dir, 1))
	codec, err := text.Open(dir)
	must(t, err)
	config := testmodel.Config()
	config.Context = 200
	windows, err := Windows(codec, config, strings.Repeat("é", 100_001)+strings.Repeat("z", 100_000))
	if must(t, err); len(windows) != maxWindows {
		t.Fatalf("got %d windows", len(windows))
	}
	for i, window := range windows {
		if len(window) != config.Context || (window[0] == testmodel.StartOfTurn) != (i%2 == 1) || strings.ContainsRune(codec.Decode(window[:150])[:100], utf8.RuneError) {
			t.Errorf("window %d is %q", i, codec.Decode(window))
		}
	}
	if last := windows[maxWindows-1]; last[len(last)-1] != 'z' {
		t.Error("the end of the text is not used")
	}
}
