package engine

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// example is a training batch and, if tools/fixtures/gradients.py made it, PyTorch's results.
type example struct {
	Tokens, Targets []int32
	Lengths         []int
	Loss            float64
	Tensors         map[string]struct{ Lengths, Products []float32 }
}

func oddBatch() example {
	l := example{Lengths: []int{passRows - 20, 0, 1, 50}}
	for i := range int32(passRows + 31) {
		l.Tokens, l.Targets = append(l.Tokens, i*i%301), append(l.Targets, i*7%302-1)
	}
	return l
}

func tensorsOf(tb testing.TB, s *Stage) Tensors {
	tensors, err := s.Tensors()
	must(tb, err)
	return tensors
}

// learn takes an example round the ring and back, and returns the loss and each stage's gradients.
func (r *ring) learn(tb testing.TB, l example) (float64, []Tensors) {
	d := r.config.Width
	x, tapes, grads := make([]float32, len(l.Tokens)*d), []*Tape{}, []Tensors{}
	must(tb, r.stages[0].Embed(l.Tokens, x))
	for i, stage := range r.stages {
		tapes, grads = append(tapes, stage.NewTape()), append(grads, tensorsOf(tb, stage).Zeros())
		must(tb, tapes[i].Forward(x, l.Lengths))
		r.cross(i, x)
	}
	loss, err := tapes[0].Loss(x, l.Targets, x, grads[0])
	must(tb, err)
	for i, tape := range slices.Backward(tapes) {
		bridge := NewDense(d, d)
		for k := range d {
			bridge.Row(k)[k] = 1
		}
		r.cross(i, bridge.Values)
		r.pool.Multiply(AsRows(x, d), AsRows(slices.Clone(x), d), bridge.T())
		must(tb, tape.Backward(x, grads[i]))
	}
	must(tb, tapes[0].EmbedBackward(l.Tokens, x, grads[0]))
	return loss, grads
}

func (r *ring) cross(boundary int, x []float32) {
	if r.links != nil {
		for _, port := range r.links[boundary] {
			port.Apply(r.pool, x, x)
		}
	}
}

func alone(s *Stage) *ring { return &ring{config: s.config, pool: s.pool, stages: []*Stage{s}} }

// invariants is the twin of the fixture script's summary of a gradient.
func invariants(name string, gradient, weights Dense) (lengths, products []float32) {
	writes := strings.Contains(name, "attn_output") || strings.Contains(name, "ffn_down")
	vector, count := func(i int) int { return i / weights.Cols }, weights.Rows
	switch {
	case strings.Contains(name, "head_mix"), writes && weights.Rows == 1:
		vector, count = func(int) int { return 0 }, 1
	case writes, weights.Rows == 1:
		vector, count = func(i int) int { return i % weights.Cols }, weights.Cols
	}
	lengths, products = make([]float32, count), make([]float32, count)
	for i, g := range gradient.Values {
		lengths[vector(i)] += g * g
		products[vector(i)] += g * weights.Values[i]
	}
	for i, square := range lengths {
		lengths[i] = float32(math.Sqrt(float64(square)))
	}
	return lengths, products
}

// inModel renumbers a stage's tensor by its layer in the whole model.
func inModel(name string, firstLayer int) string {
	if parts := strings.SplitN(name, ".", 3); parts[0] == "blk" {
		layer, _ := strconv.Atoi(parts[1])
		return fmt.Sprintf("blk.%d.%s", firstLayer+layer, parts[2])
	}
	return name
}

func TestGradientsMatchPyTorch(t *testing.T) {
	limits := map[model.Quant]float64{model.F32: 2e-5, model.F16: 0.01, model.Q8_0: 0.15}
	eachTier(t, func(t *testing.T, pool *Pool) {
		for _, name := range testmodel.Names() {
			data, err := os.ReadFile("testdata/gradients-" + name + ".json")
			must(t, err)
			var want example
			must(t, json.Unmarshal(data, &want))
			for _, quant := range quants {
				t.Run(name+"-"+string(quant), func(t *testing.T) {
					compareGradients(t, publish(t, testmodel.Dir(name), 3, quant, pool), want, limits[quant])
				})
			}
		}
	})
}

func compareGradients(t *testing.T, r *ring, want example, limit float64) {
	loss, grads := r.learn(t, want)
	if !(math.Abs(loss/want.Loss-1) < limit/20) {
		t.Errorf("the loss is %g, want %g", loss, want.Loss)
	}
	firstLayer, compared, worst := 0, 0, 0.0
	for i, stage := range r.stages {
		for name, weights := range tensorsOf(t, stage) {
			lengths, products := invariants(name, grads[i][name], weights)
			w := want.Tensors[inModel(name, firstLayer)]
			difference := relativeError(slices.Concat(lengths, products), slices.Concat(w.Lengths, w.Products))
			if worst = max(worst, difference); !(difference < limit) {
				t.Errorf("%s: the relative error is %.2g, want under %g", inModel(name, firstLayer), difference, limit)
			}
			compared++
		}
		firstLayer += stage.layout.layers
	}
	t.Logf("the worst of %d tensors has a relative error of %.2g", compared, worst)
	if compared != len(want.Tensors) {
		t.Errorf("PyTorch has %d tensors", len(want.Tensors))
	}
}

// A step along each gradient changes the loss as that gradient says, in a model with every option at once.
func TestGradientsPredictTheLoss(t *testing.T) {
	stage, l := randomStage(t, oddConfig(), model.F32, newPool(t, 1)), oddBatch()
	_, grads := alone(stage).learn(t, l)
	tape, x := stage.NewTape(), make([]float32, len(l.Tokens)*stage.config.Width)
	for name, weights := range tensorsOf(t, stage) {
		var square float64
		for _, g := range grads[0][name].Values {
			square += float64(g) * float64(g)
		}
		const step = 0.002
		lossAt := func(distance float64) float64 {
			moved := AsRows(slices.Clone(weights.Values), weights.Cols)
			for i, g := range grads[0][name].Values {
				moved.Values[i] += g * float32(distance/math.Sqrt(square))
			}
			must(t, stage.SetTensors(Tensors{name: moved}))
			must(t, stage.Embed(l.Tokens, x))
			must(t, tape.Forward(x, l.Lengths))
			loss, err := tape.Loss(x, l.Targets, nil, nil)
			must(t, err)
			return loss
		}
		if slope := (lossAt(step) - lossAt(-step)) / (2 * step); !(math.Abs(slope/math.Sqrt(square)-1) < 0.02) {
			t.Errorf("%s: the loss has slope %g, but the gradient has length %g", name, slope, math.Sqrt(square))
		}
		must(t, stage.SetTensors(Tensors{name: weights}))
	}
}

func TestTapeComputesWhatServingDoes(t *testing.T) {
	for _, quant := range allQuants {
		stage, l := randomStage(t, oddConfig(), quant, newPool(t, 3)), oddBatch()
		want := randomValues(1, len(l.Tokens)*stage.config.Width)
		got := slices.Clone(want)
		var batch []Span
		for _, n := range l.Lengths {
			batch = append(batch, Span{Cache: stage.NewCache(), Count: n})
		}
		must(t, stage.Forward(batch, want))
		must(t, stage.NewTape().Forward(got, l.Lengths))
		wantSame(t, string(quant), got, want)
	}
}

// The stage made in memory has gone backwards with other weights, and has other threads.
func TestAStageMadeInMemoryLearnsTheSame(t *testing.T) {
	c, l := oddConfig(), oddBatch()
	for _, quant := range []model.Quant{model.F32, model.F16} {
		opened := randomStage(t, c, quant, newPool(t, 1))
		made, err := New(c, model.Range{End: c.Layers}, quant, newPool(t, 3))
		must(t, err)
		t.Cleanup(made.Close)
		if loss, _ := alone(made).learn(t, example{Tokens: []int32{1}, Targets: []int32{2}, Lengths: []int{1}}); math.Abs(loss-math.Log(301)) > 1e-6 {
			t.Errorf("zero weights give a loss of %g", loss)
		}
		must(t, made.SetTensors(tensorsOf(t, opened)))
		_, want := alone(opened).learn(t, l)
		_, got := alone(made).learn(t, l)
		for _, name := range slices.Sorted(maps.Keys(want[0])) {
			wantSame(t, name, got[0][name].Values, want[0][name].Values)
		}
	}
}

// With the same weights in f32, only the rounding of activations, gradients and the cache sets the two apart.
func TestQ4AgreesWithItsWeightsInF32(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		c, l := oddConfig(), example{Tokens: []int32{1, 5, 300, 7, 7}, Targets: []int32{5, 300, 7, 7, 9}, Lengths: []int{5}}
		small := randomStage(t, c, model.Q4_0, pool)
		exact, err := New(c, model.Range{End: c.Layers}, model.F32, pool)
		must(t, err)
		t.Cleanup(exact.Close)
		must(t, exact.SetTensors(tensorsOf(t, small)))
		input := randomValues(1, 9*c.Width)
		if e := relativeError(onePass(t, small, input), onePass(t, exact, input)); !(e < 0.01) {
			t.Errorf("the states have a relative error of %.2g", e)
		}
		_, want := alone(exact).learn(t, l)
		_, got := alone(small).learn(t, l)
		for name := range want[0] {
			if e := relativeError(got[0][name].Values, want[0][name].Values); !(e < 0.08) {
				t.Errorf("%s: the gradient has a relative error of %.2g", name, e)
			}
		}
	})
}

func TestTapeRefusesMisuse(t *testing.T) {
	stage := randomStage(t, oddConfig(), model.Q8_0, newPool(t, 1))
	tape, x := stage.NewTape(), randomValues(1, 2*96)
	loss := func(gradient []float32, targets ...int32) error {
		_, err := tape.Loss(x, targets, gradient, nil)
		return err
	}
	wantError(t, tape.Backward(x, nil), "needs a Forward")
	wantError(t, tape.Forward(x, []int{3}), "want 3 rows")
	wantError(t, tape.Forward(x, []int{3, -1}), "do not fit")
	wantError(t, tape.Forward(nil, nil), "at least one token")
	must(t, tape.Forward(x, []int{2}))
	wantError(t, tape.Backward(x[:96], nil), "forward pass had 192")
	wantError(t, tape.Backward(x, Tensors{"output.weight": NewDense(301, 96)}), "no tensor")
	wantError(t, stage.SetTensors(Tensors{"blk.0.ffn_up.weight": NewDense(96, 160).T()}), "160 rows of 96")
	must(t, tape.Backward(x, nil))
	wantError(t, tape.Backward(x, nil), "needs a Forward")
	wantError(t, loss(x, 0, 301), "outside the vocabulary")
	wantError(t, loss(x[:96], 0, 1), "room for 96")
	wantError(t, tape.EmbedBackward([]int32{0, NoTarget}, x, nil), "outside the vocabulary")
	stage.Close()
	wantError(t, tape.Forward(x, []int{2}), "closed")
}

func TestLossOfAHopelessTarget(t *testing.T) {
	pool := newPool(t, 1)
	c := crossEntropy{logits: []float32{200, -100, 200}}
	if got, want := c.compute(pool, []int32{1}), 300+math.Ln2; math.Abs(got-want) > 1e-4 {
		t.Errorf("got %g, want %g", got, want)
	}
}

func TestDenseProducts(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		const rows, inner, cols = 19, 45, 70
		a, b := randomValues(1, rows*inner), randomValues(2, inner*cols)
		for _, left := range []Dense{AsRows(a, inner), AsRows(a, rows).T()} {
			for _, right := range []Dense{AsRows(b, cols), AsRows(b, inner).T()} {
				got, want := AsRows(randomValues(3, rows*cols), cols), make([]float32, rows*cols)
				pool.Multiply(got, left, right)
				pool.MultiplyAdd(got, left, right)
				for i := range want {
					for k := range inner {
						want[i] += 2 * a[i/cols*left.rowStep+k*left.colStep] * b[k*right.rowStep+i%cols*right.colStep]
					}
				}
				if difference := relativeError(got.Values, want); !(difference < 1e-6) {
					t.Errorf("the relative error is %g", difference)
				}
			}
		}
	})
}
