package engine

import (
	"cmp"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// Rounding changes some tokens' experts, so only f32 is judged by its worst token.
func TestMixturesMatchTransformers(t *testing.T) {
	limits := map[model.Quant]float64{model.F32: 2e-5, model.F16: 5e-3, model.Q8_0: 0.05}
	eachTier(t, func(t *testing.T, pool *Pool) {
		for _, name := range testmodel.Mixtures() {
			want, err := testmodel.LoadReference(name)
			must(t, err)
			for _, quant := range quants {
				r := publish(t, testmodel.Dir(name), 3, quant, pool)
				got, vocab, misses := r.logits(t, want.IDs), r.config.Vocab, []float64{}
				for i := range want.IDs {
					misses = append(misses, relativeError(got[i*vocab:], want.Logits[i*vocab:][:vocab]))
				}
				slices.Sort(misses)
				miss := misses[len(misses)/2]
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

func TestMixturesGradientsMatchPyTorch(t *testing.T) {
	for _, name := range testmodel.Mixtures() {
		data, err := os.ReadFile("testdata/gradients-" + name + ".json")
		must(t, err)
		var want example
		must(t, json.Unmarshal(data, &want))
		for quant, limit := range map[model.Quant]float64{model.F32: 5e-5, model.Q8_0: 0.3} {
			r := publish(t, testmodel.Dir(name), 3, quant, newPool(t, 2))
			_, grads := r.learn(t, want)
			var got, all []float32
			for i, stage := range r.stages {
				for tensor, weights := range tensorsOf(t, stage) {
					w, inLayer := want.Tensors[inModel(tensor, stage.layers.First)]
					if !inLayer {
						continue
					}
					lengths, products := invariants(tensor, grads[i][tensor], weights)
					if len(w.Lengths) == 1 { // the shared expert's gate is a matrix of one row
						lengths, products = invariants("head_mix", grads[i][tensor], weights)
					}
					if miss := relativeError(slices.Concat(lengths, products), slices.Concat(w.Lengths, w.Products)); quant == model.F32 && miss > limit {
						t.Errorf("%s, %s: the relative error is %.2g", name, inModel(tensor, stage.layers.First), miss)
					}
					got, all = slices.Concat(got, lengths, products), slices.Concat(all, w.Lengths, w.Products)
				}
			}
			recorded := 0
			for _, w := range want.Tensors {
				recorded += 2 * len(w.Lengths)
			}
			if miss := relativeError(got, all); !(miss < limit) || len(got) != recorded {
				t.Errorf("%s in %s: the relative error is %.2g, over %d of PyTorch's %d numbers", name, quant, miss, len(got), recorded)
			}
		}
	}
}

// randomMixture has every option of a mixture, and experts of several chunks.
func randomMixture(t *testing.T, quant model.Quant, threads int) *Stage {
	c := oddConfig()
	c.Architecture, c.Width = model.Qwen2MoE, 160
	c.Experts = model.Experts{Count: 7, Used: 3, FFN: 160, Shared: 32, SharedGate: true, Unnormalised: true}
	stage, err := New(c, model.Range{End: c.Layers}, quant, newPool(t, threads))
	must(t, err)
	t.Cleanup(stage.Close)
	tensors := tensorsOf(t, stage)
	for name, d := range tensors {
		var seed uint64
		for _, letter := range name {
			seed = 131*seed + uint64(letter)
		}
		stage.pool.tier.Scale(d.Values, randomValues(seed, len(d.Values)), 0.1)
	}
	must(t, stage.SetTensors(tensors))
	return stage
}

func TestAMixturesBitsDependOnNeitherBatchNorThreads(t *testing.T) {
	for _, quant := range allQuants {
		one, many := randomMixture(t, quant, 1), randomMixture(t, quant, 3)
		width, random := one.config.Width, rand.New(rand.NewPCG(1, 2))
		input := randomValues(1, (passRows+9)*width)
		want, taped := onePass(t, one, input), slices.Clone(input)
		must(t, many.NewTape().Forward(taped, []int{len(input) / width}))
		wantSame(t, "a tape", taped, want)

		// The other session's NaN must not leak, nor send a token to no expert.
		cache, other := many.NewCache(), many.NewCache()
		for position := 0; position*width < len(input); {
			count, beside := min(1+random.IntN(3)*random.IntN(20), len(input)/width-position), random.IntN(2)
			x := slices.Concat(input[position*width:][:count*width], slices.Repeat([]float32{float32(math.NaN())}, beside*width))
			must(t, many.Forward([]Span{{Cache: cache, Position: position, Count: count}, {Cache: other, Count: 1}}[:1+beside], x))
			wantSame(t, "in pieces", x, want[position*width:][:count*width])
			position += 1 + random.IntN(count) // The rest is rolled back.
		}
	}
}

func TestDecodingAMixtureDoesNotAllocate(t *testing.T) {
	stage := randomMixture(t, model.Q8_0, 1)
	batch, x := []Span{{Cache: stage.NewCache(), Count: 1}}, randomValues(1, stage.config.Width)
	if allocations := testing.AllocsPerRun(5, func() { must(t, stage.Forward(batch, x)) }); allocations > 0 {
		t.Errorf("a token makes %v allocations", allocations)
	}
}

func TestAnAdapterOfAMixtureLearnsAsItsMergedWeightsDo(t *testing.T) {
	for _, name := range []string{"granitemoe", "qwen2_moe"} {
		pool := newPool(t, 2)
		stage, twin := publish(t, testmodel.Dir(name), 2, model.F32, pool).stages[1], publish(t, testmodel.Dir(name), 2, model.F32, pool).stages[1]
		adapter, values := randomAdapter(t, stage, 1)
		c, merged, sums := stage.config, tensorsOf(t, twin), make([]float32, len(values))
		each := func(visit func(name string, down, up, dUp Dense)) {
			gradients := SplitAdapter(c, stage.layers, testRank, sums)
			for i, f := range SplitAdapter(c, stage.layers, testRank, values) {
				for j, p := range stage.weights.sites[i/4][i%4].projections {
					visit(p.matrixName, f.Down.block(j*testRank, 0, testRank, f.Down.Cols), f.Ups[j], gradients[i].Ups[j])
				}
			}
		}
		each(func(name string, down, up, _ Dense) { pool.MultiplyAdd(merged[name], up.T(), down) })
		must(t, twin.SetTensors(merged))
		run := func(tape *Tape, grads Tensors) []float32 {
			x, dx := randomValues(2, 40*c.Width), randomValues(3, 40*c.Width)
			must(t, tape.Forward(x, []int{40}))
			must(t, tape.Backward(dx, grads))
			return append(x, dx...)
		}
		grads := merged.Zeros()
		worst := relativeError(run(adapter.NewTape(sums), nil), run(twin.NewTape(), grads))
		each(func(name string, down, _, dUp Dense) {
			want := NewDense(dUp.Rows, dUp.Cols)
			pool.Multiply(want, down, grads[name].T())
			worst = max(worst, relativeError(dUp.Values, want.Values))
		})
		if !(worst < 5e-5) {
			t.Errorf("%s: the relative error is %.2g", name, worst)
		}
	}
}

func TestChooseLargestAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		logits := make([]float32, 1+random.IntN(12))
		want, got := make([]choice, len(logits)), make([]choice, 1+random.IntN(len(logits)))
		for i := range logits {
			logits[i] = float32(random.IntN(6))
			want[i] = choice{expert: i, weight: logits[i]}
		}
		slices.SortStableFunc(want, func(a, b choice) int { return cmp.Compare(b.weight, a.weight) })
		if chooseLargest(got, logits); !slices.Equal(got, want[:len(got)]) {
			t.Fatalf("from %v it chose %v", logits, got)
		}
	}
}
