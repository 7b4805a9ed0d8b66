package engine

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestVariantsMatchTransformers(t *testing.T) {
	limits := map[model.Quant]float64{model.F32: 2e-5, model.F16: 5e-3, model.Q8_0: 0.15}
	eachTier(t, func(t *testing.T, pool *Pool) {
		for _, name := range testmodel.Variants() {
			want, err := testmodel.LoadReference(name)
			must(t, err)
			for _, quant := range quants {
				if quant != model.F32 && pool.tier == kernel.Generic {
					continue // It is slow, and only the products differ between formats.
				}
				r := publish(t, testmodel.Dir(name), 3, quant, pool)
				got, vocab, misses := r.logits(t, want.IDs), r.config.Vocab, []float64{}
				for i := range want.IDs {
					misses = append(misses, relativeError(got[i*vocab:], want.Logits[i*vocab:][:vocab]))
				}
				slices.Sort(misses)
				miss := misses[len(misses)*9/10] // Rounding changes some tokens' experts.
				if quant == model.F32 {
					miss = slices.Max(misses)
				}
				if !(miss < limits[quant]) {
					t.Errorf("%s in %s: the relative error is %.2g, want under %g", name, quant, miss, limits[quant])
				}
			}
		}
	})
}

// The fixture has, for each weight times its gradient, the sums along the stream. No basis or folded scale changes those.
func TestVariantsGradientsMatchPyTorch(t *testing.T) {
	for _, name := range testmodel.Variants() {
		data, err := os.ReadFile("testdata/gradient-sums-" + name + ".json")
		must(t, err)
		var want struct {
			example
			Sums map[string][]float32
		}
		must(t, json.Unmarshal(data, &want))
		stage := wholeModel(t, testmodel.Dir(name))
		_, grads := alone(stage).learn(t, want.example)
		weights, compared := tensorsOf(t, stage), 0
		for _, weight := range stage.config.Weights() {
			sums, recorded := want.Sums[weight.Name]
			if !recorded {
				continue
			}
			var got []float32
			for _, part := range weight.Parts {
				w, g := AsRows(weights[part.Name].Values, part.Cols), AsRows(grads[0][part.Name].Values, part.Cols)
				if part.Writes {
					w, g = new(multiplier).byRows(kernel.Generic, w.T()), new(multiplier).byRows(kernel.Generic, g.T())
				}
				for r := range w.Rows {
					got = append(got, kernel.Generic.Dot(w.Row(part.GGUFRow(r)), g.Row(part.GGUFRow(r))))
				}
			}
			if compared++; len(got) != len(sums) || !(relativeError(got, sums) < 1e-4) {
				t.Errorf("%s, %s: the relative error is %.2g", name, weight.Name, relativeError(got, sums))
			}
		}
		if compared != len(want.Sums) || compared == 0 {
			t.Errorf("%s: compared %d of PyTorch's %d tensors", name, compared, len(want.Sums))
		}
	}
}

// hybridConfig has a layer of each kind, and every option of attention.
func hybridConfig(window int) model.Config {
	c := longConfig()
	c.Architecture, c.Layers, c.Sinks, c.GatedAttention, c.QKNorm, c.PartialRope = model.Qwen35, 4, true, true, true, 4
	c.Window, c.Sliding, c.NoRope, c.Recurrent = window, "0100", "0010", "1001"
	c.DeltaNet = model.DeltaNetShape{KeyHeads: 2, ValueHeads: 4, KeyDim: 10, ValueDim: 40, Taps: 3}
	return c
}

func filledStage(tb testing.TB, c model.Config, quant model.Quant, threads int) *Stage {
	stage, err := New(c, model.Range{End: c.Layers}, quant, newPool(tb, threads))
	must(tb, err)
	tb.Cleanup(stage.Close)
	tensors := tensorsOf(tb, stage)
	for name, d := range tensors {
		var seed uint64
		for _, letter := range name {
			seed = 131*seed + uint64(letter)
		}
		for i, v := range randomValues(seed, len(d.Values)) {
			if d.Values[i] = v; d.Rows > 1 {
				d.Values[i] = v / 6
			} else if strings.HasSuffix(name, model.DeltaRate) {
				d.Values[i] = -v * v / 50
			}
		}
	}
	must(tb, stage.SetTensors(tensors))
	return stage
}

// Without RoPE, one sliding layer gives a token what full attention gives it in a text of only its window.
func TestAWindowSeesExactlyItsTokens(t *testing.T) {
	c := longConfig()
	c.Sinks, c.NoRope = true, "1"
	full, input := filledStage(t, c, model.F32, 1), randomValues(1, 1200*c.Width)
	for _, c.Window = range []int{1, 2, 64, 100, 600} {
		c.Sliding = "1"
		got := onePass(t, filledStage(t, c, model.F32, 2), input)
		for _, position := range []int{0, 63, 64, 100, 511, 512, 530, 610, 611, 612, 1030, 1110, 1111, 1199} {
			want := onePass(t, full, input[max(position+1-c.Window, 0)*c.Width:(position+1)*c.Width])
			if miss := relativeError(got[position*c.Width:], want[len(want)-c.Width:]); !(miss < 1e-5) {
				t.Errorf("window %d, position %d: the relative error is %.2g", c.Window, position, miss)
			}
		}
	}
}

func (s *Stage) bytesInUse() (bytes int64) {
	for kind, store := range s.pages {
		inUse, _ := store.count()
		bytes += int64(inUse * s.layout.kinds[kind].bytes)
	}
	return bytes
}

func TestCachesThatForgetKeepTheirBitsAndTheirBound(t *testing.T) {
	const tokens = 1300
	for i, window := range []int{5, 129, 600} {
		c, quant, random := hybridConfig(window), allQuants[i], rand.New(rand.NewPCG(1, uint64(i)))
		input, many := randomValues(1, tokens*c.Width), filledStage(t, c, quant, 3)
		want, taped := onePass(t, filledStage(t, c, quant, 1), input), slices.Clone(input)
		must(t, many.NewTape().Forward(taped, []int{tokens}))
		wantSame(t, "a tape", taped, want)

		cache, other := many.NewCache(), many.NewCache()
		cache.Expect(300)
		for position, furthest := 0, 0; position < tokens; {
			// Some right tokens, and then wrong guesses. A second session goes first in the batch.
			right := min(1+random.IntN(3)*random.IntN(60), tokens-position)
			wrong, beside := random.IntN(RollbackTokens+1)*random.IntN(2), random.IntN(3)
			x := slices.Concat(randomValues(2, beside*c.Width), input[position*c.Width:][:right*c.Width], randomValues(3, wrong*c.Width))
			must(t, many.Forward([]Span{{Cache: other, Count: beside}, {Cache: cache, Position: position, Count: right + wrong}}, x))
			wantSame(t, "in pieces", x[beside*c.Width:], want[position*c.Width:][:right*c.Width])
			other.Free()
			if furthest = max(furthest, cache.Len()); many.bytesInUse() > many.layout.cacheBytes(furthest) {
				t.Fatalf("window %d: %d tokens take %d bytes, and %d are reserved", window, furthest, many.bytesInUse(), many.layout.cacheBytes(furthest))
			}
			position += right
		}

		// The prompt's end can be resumed, unless the window is long. What lies in a gap is refused.
		resumed := Resumable(297, cache.Gaps())
		if (resumed >= 300-MarkTokens) != (window <= MaxMarkedWindow) || len(cache.Gaps()) > MaxGaps {
			t.Errorf("window %d: it resumes at %d, with the gaps %v", window, resumed, cache.Gaps())
		}
		wantError(t, many.Forward([]Span{{Cache: cache, Position: 500, Count: 1}}, make([]float32, c.Width)), "let go of what position 500 needs")
		for _, position := range []int{resumed, 0} {
			x := slices.Clone(input[position*c.Width:][:400*c.Width])
			must(t, many.Forward([]Span{{Cache: cache, Position: position, Count: 400}}, x))
			wantSame(t, "resumed", x, want[position*c.Width:][:len(x)])
		}
		if cache.Free(); many.bytesInUse() != 0 {
			t.Errorf("%d bytes are left", many.bytesInUse())
		}
	}
}

func TestEveryPositionOutsideTheGapsResumesExactly(t *testing.T) {
	const tokens = 420
	c := hybridConfig(30)
	stage, input := filledStage(t, c, model.F32, 1), randomValues(1, (tokens+1)*c.Width)
	want, cache := onePass(t, stage, input), stage.NewCache()
	cache.Expect(150)
	must(t, stage.Forward([]Span{{Cache: cache, Count: tokens}}, slices.Clone(input[:tokens*c.Width])))
	resumed := 0
	for position := tokens; position > 0; position = Resumable(position-1, cache.Gaps()) {
		x := slices.Clone(input[position*c.Width:][:c.Width])
		must(t, stage.Forward([]Span{{Cache: cache, Position: position, Count: 1}}, x))
		wantSame(t, "resumed", x, want[position*c.Width:][:c.Width])
		resumed++
	}
	if resumed <= RollbackTokens+MarkTokens || resumed > tokens/2 {
		t.Errorf("%d positions could be resumed", resumed)
	}
}

func TestAWindowsCacheStaysItsSize(t *testing.T) {
	c := longConfig()
	c.Window, c.Sliding = 4096, "1"
	perToken := CacheBytesPerToken(c, model.Range{End: 1}, model.Q8_0)
	for tokens, want := range map[int]int{0: 0, 100: 128, 4096: 4096, c.Context: 4096 + 2*PageTokens} {
		if got := CacheBytes(c, model.Range{End: 1}, model.Q8_0, tokens); got != int64(want)*perToken {
			t.Errorf("%d tokens take the room of %d, want %d", tokens, got/perToken, want)
		}
	}
}

func TestAHybridDecodesWithoutAllocating(t *testing.T) {
	stage := filledStage(t, hybridConfig(20), model.Q8_0, 1)
	cache := stage.NewCache()
	advance(t, stage, cache, 0, 130)
	batch, x := []Span{{Cache: cache, Position: 130, Count: 1}}, randomValues(1, stage.config.Width)
	if allocations := testing.AllocsPerRun(20, func() {
		must(t, stage.Forward(batch, x))
		batch[0].Position++
	}); allocations > 0 {
		t.Errorf("a token makes %v allocations", allocations)
	}
}

func TestACacheOfTheOtherRopeIsNotResumed(t *testing.T) {
	stage := wholeModel(t, testmodel.Dir("phi3"))
	cache, limit := stage.NewCache(), stage.config.RopeSwitch()
	advance(t, stage, cache, 0, 30)
	if cache.Expect(limit); cache.Len() != 30 {
		t.Errorf("a short text's cache has %d tokens left for another short one", cache.Len())
	}
	if cache.Expect(limit + 1); cache.Len() != 0 {
		t.Errorf("a short text's cache has %d tokens left for a long one", cache.Len())
	}
}

// wholeModel opens a model as one stage.
func wholeModel(tb testing.TB, dir string) *Stage {
	checkpoint, err := model.Open(dir)
	must(tb, err)
	defer func() { must(tb, checkpoint.Close()) }()
	path := filepath.Join(tb.TempDir(), "shard")
	must(tb, shard.WriteWhole(tb.Context(), path, checkpoint, model.F32, nil))
	stage, err := Open(path, checkpoint.Config, model.Range{End: checkpoint.Config.Layers}, model.F32, newPool(tb, 2))
	must(tb, err)
	tb.Cleanup(stage.Close)
	return stage
}
