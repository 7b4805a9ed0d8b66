package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

const testRank = 5

var siteNames = [...][]string{{"attn_q", "attn_k", "attn_v"}, {"attn_output"}, {"ffn_gate", "ffn_up"}, {"ffn_down"}}

func randomAdapter(tb testing.TB, s *Stage, seed uint64) (*Adapter, []float32) {
	values := randomValues(seed, AdapterSize(s.config, s.layers, testRank))
	s.pool.tier.Scale(values, values, 0.1)
	a, err := s.NewAdapter(testRank, values)
	must(tb, err)
	return a, values
}

func eachFactor(c model.Config, values []float32, visit func(name string, down, up Dense)) {
	for i, f := range SplitAdapter(c, model.Range{End: c.Layers}, testRank, values) {
		for j, name := range siteNames[i%len(siteNames)] {
			down := AsRows(f.Down.Values[j*testRank*f.Down.Cols:][:testRank*f.Down.Cols], f.Down.Cols)
			visit(fmt.Sprintf("blk.%d.%s.weight", i/len(siteNames), name), down, f.Ups[j])
		}
	}
}

// The twin has the adapter merged into its weights, whose gradients are checked against PyTorch's.
func TestAnAdapterActsAndLearnsAsItsMergedWeightsDo(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		c, lengths := oddConfig(), []int{23, 1, 16}
		stage, twin := randomStage(t, c, model.F32, pool), randomStage(t, c, model.F32, pool)
		adapter, values := randomAdapter(t, stage, 1)
		merged := tensorsOf(t, twin)
		eachFactor(c, values, func(name string, down, up Dense) { pool.MultiplyAdd(merged[name], up.T(), down) })
		must(t, twin.SetTensors(merged))

		run := func(tape *Tape, grads Tensors) (x, dx []float32) {
			x, dx = randomValues(2, 40*c.Width), randomValues(3, 40*c.Width)
			must(t, tape.Forward(x, lengths))
			must(t, tape.Backward(dx, grads))
			return x, dx
		}
		sums, grads := make([]float32, len(values)), merged.Zeros()
		x, dx := run(adapter.NewTape(sums), nil)
		wantX, wantDx := run(twin.NewTape(), grads)
		factors := map[string][2]Dense{}
		eachFactor(c, values, func(name string, down, up Dense) { factors[name] = [2]Dense{down, up} })
		wantSums := make([]float32, len(values))
		eachFactor(c, wantSums, func(name string, down, up Dense) {
			pool.Multiply(down, factors[name][1], grads[name])
			pool.Multiply(up, factors[name][0], grads[name].T())
		})
		for what, e := range map[string]float64{"states": relativeError(x, wantX), "gradient": relativeError(dx, wantDx), "sums": relativeError(sums, wantSums)} {
			if !(e < 2e-5) {
				t.Errorf("%s: the relative error is %.2g", what, e)
			}
		}
	})
}

func TestOneBatchServesSeveralAdaptersAndNone(t *testing.T) {
	for _, quant := range allQuants {
		stage := randomStage(t, oddConfig(), quant, newPool(t, 3))
		a, values := randomAdapter(t, stage, 1)
		b, _ := randomAdapter(t, stage, 2)
		adapters, counts, width := []*Adapter{a, nil, a, a, b}, []int{1, 3, passRows - 10, 20, 2}, stage.config.Width
		var batch []Span
		var got, want []float32
		for i, adapter := range adapters {
			x := randomValues(uint64(i), counts[i]*width)
			batch, got = append(batch, Span{Cache: stage.newCache(adapter), Count: counts[i]}), append(got, x...)
			if adapter == nil {
				must(t, stage.Forward([]Span{{Cache: stage.NewCache(), Count: counts[i]}}, x))
			} else {
				must(t, adapter.NewTape(slices.Clone(values)).Forward(x, counts[i:i+1]))
			}
			want = append(want, x...)
		}
		must(t, stage.Forward(batch, got))
		wantSame(t, string(quant), got, want)
		_, err := stage.NewAdapter(testRank+1, values)
		wantError(t, err, "rank 6")
	}
}

func TestAPortCarriesGradientsThroughItsTranspose(t *testing.T) {
	const d = 45
	pool, matrix, x := newPool(t, 2), randomValues(1, d*d), randomValues(2, 100*d)
	want := NewDense(100, d)
	pool.Multiply(want, AsRows(x, d), AsRows(matrix, d).T())
	for quant, limit := range map[model.Quant]float64{model.F32: 1e-6, model.Q8_0: 1e-3} {
		port, got := NewPort(matrix, d, quant), slices.Clone(x)
		port.ApplyBack(pool, got, got)
		if e := relativeError(got, want.Values); !(e < limit) {
			t.Errorf("%s: the relative error is %.2g", quant, e)
		}
		port.Erase()
		if port.ApplyBack(pool, got, x); got[0] == got[0] {
			t.Error("an erased port still carries gradients")
		}
	}
}
