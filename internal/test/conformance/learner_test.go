package conformance

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
)

// trainable has the families for which tools/fixtures/gradients.py recorded the gradient of every weight.
var trainable = []string{"llama", "mistral", "qwen2", "qwen3"}

func notOnLavapipe(t *testing.T) {
	if testing.Short() {
		t.Skip("lavapipe takes minutes to compile the programs for whole batches")
	}
}

// An example is a batch, and what PyTorch made of it.
type example struct {
	Tokens, Targets []int32
	Lengths         []int
	Loss            float64
	// Tensors has, for each vector of a gradient that meets the stream, its length and its product with the weights.
	Tensors map[string]struct{ Lengths, Products []float32 }
}

func loadExample(t *testing.T, name string) (e example) {
	data, err := os.ReadFile("../../compute/engine/testdata/gradients-" + name + ".json")
	must(t, err)
	must(t, json.Unmarshal(data, &e))
	return e
}

// learn takes the example through an entry and the stages after it, and back. It returns the loss and the gradient of the embedded tokens.
func (e example) learn(t *testing.T, width int, learners ...summer) (float64, []float32) {
	t.Helper()
	x := make([]float32, len(e.Tokens)*width)
	must(t, learners[0].Embed(e.Tokens, x))
	var recorders []engine.Recorder
	for i, l := range learners {
		recorders = append(recorders, l.NewRecorder())
		must(t, recorders[i].Forward(x, e.Lengths))
	}
	loss, err := recorders[0].Loss(x, e.Targets, x)
	must(t, err)
	for _, r := range slices.Backward(recorders) {
		must(t, r.Backward(x))
	}
	must(t, recorders[0].EmbedBackward(e.Tokens, x))
	return loss, x
}

// A summer is an engine.Learner, or one session of an engine.Pretrainer.
type summer interface {
	train.Summer
	Embed(tokens []int32, x []float32) error
}

type pretraining struct {
	engine.Pretrainer
	sums engine.Tensors
}

func (p pretraining) NewRecorder() engine.Recorder { return p.Pretrainer.NewRecorder(p.sums) }
func (p pretraining) Gather() error                { return p.Pretrainer.Gather(p.sums) }

// pretrain returns two sessions that train all a shard's weights.
func (s subject) pretrain(t *testing.T, from llamacpp.Shard) (own, other pretraining, weights engine.Tensors) {
	stage := goEngine.open(t, from).(*engine.Stage)
	weights, err := stage.Tensors()
	must(t, err)
	var p engine.Pretrainer = stage
	if s.device != nil {
		p, err = llamacpp.OpenPretrainer(t.Context(), from.Config, from.Layers, s.options(t, from))
		must(t, err)
		t.Cleanup(p.Close)
		must(t, p.SetTensors(weights))
	}
	return pretraining{p, weights.Zeros()}, pretraining{p, weights.Zeros()}, weights
}

func TestEveryWeightsGradientIsPyTorchs(t *testing.T) {
	notOnLavapipe(t)
	for _, name := range trainable {
		first, second := tiny(t, name, model.F32)
		want, c, onGo := loadExample(t, name), first.Config, engine.Tensors{}
		for _, s := range subjects(t) {
			if s.layers > 0 {
				continue
			}
			t.Run(s.name+"/"+name, func(t *testing.T) {
				entry, otherEntry, entryWeights := s.pretrain(t, first)
				rest, otherRest, restWeights := s.pretrain(t, second)
				limit, compared, worst := 3*s.limit(model.F32), 0, 0.0
				// Sums grow over batches and over gatherings, whatever another session does in between.
				const batches = 3
				for batch := range batches {
					if loss, _ := want.learn(t, c.Width, entry, rest); !(math.Abs(loss/want.Loss-1) < limit) {
						t.Errorf("the loss is %g, and PyTorch's %g", loss, want.Loss)
					}
					if batch == 1 {
						want.learn(t, c.Width, otherEntry, otherRest)
					}
					if batch > 0 {
						must(t, entry.Gather())
						must(t, rest.Gather())
					}
				}
				check := func(shard llamacpp.Shard, weights, sums engine.Tensors) {
					for _, tensor := range c.ShardTensors(shard.Layers) {
						sum, learns := sums[tensor.Name]
						if !learns {
							continue
						}
						inModel := tensor.Name
						if tensor.Layer >= 0 {
							inModel = tensor.Source
						}
						var product, wantProduct float64
						for i, v := range sum.Values {
							product += float64(v) * float64(weights[tensor.Name].Values[i]) / batches
						}
						for _, v := range want.Tensors[inModel].Products {
							wantProduct += float64(v)
						}
						length, wantLength := math.Sqrt(train.Squares(sum.Values))/batches, math.Sqrt(train.Squares(want.Tensors[inModel].Lengths))
						difference := math.Hypot(length-wantLength, (product-wantProduct)/math.Sqrt(train.Squares(weights[tensor.Name].Values))) / wantLength
						if compared, worst = compared+1, max(worst, difference); !(difference < limit) {
							t.Errorf("%s differs from PyTorch's by %.2g", inModel, difference)
						}
						if s.device == nil {
							onGo[inModel] = sum
						}
						wantClose(t, inModel+" against the Go engine", sum.Values, onGo[inModel].Values, len(sum.Values), limit)
					}
				}
				check(first, entryWeights, entry.sums)
				check(second, restWeights, rest.sums)
				if t.Logf("the worst of %d tensors differs by %.2g", compared, worst); compared != len(want.Tensors) {
					t.Errorf("PyTorch has %d tensors", len(want.Tensors))
				}
			})
		}
	}
}

func randomAdapter(seed uint64, of llamacpp.Shard, rank int) []float32 {
	values := randomValues(seed, engine.AdapterSize(of.Config, of.Layers, rank))
	for i := range values {
		values[i] *= 0.4 / float32(math.Sqrt(float64(of.Config.Width)))
	}
	return values
}

// tune returns the loss, and the gradients of the embedded tokens and of each stage's adapter.
func (s subject) tune(t *testing.T, e example, shards ...llamacpp.Shard) (loss float64, gradients [][]float32) {
	const rank = 3
	var learners []summer
	for i, shard := range shards {
		adapter := randomAdapter(uint64(i), shard, rank)
		values, sums := make([]float32, len(adapter)), make([]float32, len(adapter))
		l, err := s.open(t, shard).NewTuner(rank, values, sums)
		must(t, err)
		defer l.Close()
		copy(values, adapter)
		must(t, l.Reload())
		learners, gradients = append(learners, l), append(gradients, sums)
	}
	loss, input := e.learn(t, shards[0].Config.Width, learners...)
	for _, l := range learners {
		must(t, l.Gather())
	}
	return loss, append(gradients, input)
}

func (s subject) wantTheGoEnginesGradients(t *testing.T, e example, limit float64, shards ...llamacpp.Shard) {
	wantLoss, want := goEngine.tune(t, e, shards...)
	loss, got := s.tune(t, e, shards...)
	if !(math.Abs(loss/wantLoss-1) < limit/10) {
		t.Errorf("the loss is %g, and the Go engine's %g", loss, wantLoss)
	}
	for i := range want {
		t.Logf("gradient %d differs by %.2g", i, wantClose(t, fmt.Sprint("gradient ", i), got[i], want[i], len(want[i]), limit))
	}
}

// The Go engine's own tests compare its adapters with PyTorch's. A ring of both engines does too, in package node.
func TestAdaptersGradientsAreTheGoEngines(t *testing.T) {
	notOnLavapipe(t)
	for _, s := range subjects(t)[1:] {
		for i, name := range trainable {
			quant := quants[(i+s.layers)%len(quants)]
			t.Run(s.name+"/"+name+"/"+string(quant), func(t *testing.T) {
				first, second := tiny(t, name, quant)
				s.wantTheGoEnginesGradients(t, loadExample(t, name), 3*s.limit(quant), first, second)
			})
		}
	}
}

func TestASmallGradientIsNotRoundedAway(t *testing.T) {
	notOnLavapipe(t)
	_, shard := tiny(t, "llama", model.F16)
	width := shard.Config.Width
	eachSubject(t, func(t *testing.T, s subject) {
		values := randomAdapter(1, shard, 2)
		l, err := s.open(t, shard).NewTuner(2, values, make([]float32, len(values)))
		must(t, err)
		defer l.Close()
		r := l.NewRecorder()
		back := func(scale float32) []float32 {
			gradient := randomValues(2, 44*width)
			for i := range gradient {
				gradient[i] *= scale
			}
			must(t, r.Forward(randomValues(1, len(gradient)), []int{40, 0, 4}))
			must(t, r.Backward(gradient))
			for i := range gradient {
				gradient[i] /= scale
			}
			return gradient
		}
		wantClose(t, "a gradient of 1e-9", back(1e-9), back(1), width, s.limit(shard.Quant))
		wantError(t, r.Backward(make([]float32, 44*width)), "needs a Forward")
		wantError(t, r.Forward(make([]float32, width), []int{2}), "want 2 rows")
		wantError(t, r.Forward(nil, []int{0}), "at least one token")
		wantError(t, r.Forward(nil, []int{-1, 1}), "-1 tokens")
		_, err = r.Loss(make([]float32, width), []int32{0}, nil)
		wantError(t, err, "only the entry")
	})
}

// There are more versions than one pass takes, and one that is ruined.
func TestSessionsOnDifferentVersionsShareABatch(t *testing.T) {
	notOnLavapipe(t)
	shard, _ := tiny(t, "qwen2", model.F32)
	const versions, prompt = 7, 4
	width := shard.Config.Width
	run := func(t *testing.T, r engine.Runner) (results []float32) {
		batch := []engine.Span{{Cache: r.NewCache()}}
		for rank := 1; rank <= versions; rank++ {
			values := randomAdapter(uint64(rank), shard, rank)
			if rank == 2 {
				values = slices.Repeat([]float32{1e30}, len(values))
			}
			newCache, err := r.Adapt(rank, values)
			must(t, err)
			batch = append(batch, engine.Span{Cache: newCache()}, engine.Span{Cache: newCache()})
		}
		for _, count := range []int{prompt, 1} {
			runtime.GC() // Only the caches keep the adapters.
			for i := range batch {
				batch[i].Position, batch[i].Count = batch[i].Cache.Len(), count
			}
			x := slices.Repeat(randomValues(uint64(count), count*width), len(batch))
			must(t, r.Forward(batch, x))
			results = append(results, slices.Delete(x, 3*count*width, 5*count*width)...)
		}
		for _, span := range batch {
			span.Cache.Free()
		}
		return results
	}
	want := run(t, goEngine.open(t, shard))
	if apart := distances(want[:prompt*width], want[prompt*width:][:prompt*width], width)[0]; apart < 0.02 {
		t.Fatalf("an adapter changes the states by only %.2g", apart)
	}
	eachSubject(t, func(t *testing.T, s subject) {
		r := s.open(t, shard)
		for range 2 {
			wantClose(t, "a batch of versions", run(t, r), want, width, s.limit(shard.Quant))
		}
		_, err := r.Adapt(2, make([]float32, 5))
		wantError(t, err, "an adapter of rank 2 has")
	})
}

func TestReplicasStepAlikeOnBothEngines(t *testing.T) {
	notOnLavapipe(t)
	shard, e := inOneStage(t, "llama", model.F32), loadExample(t, "llama")
	place := train.Place{Config: shard.Config, Layers: shard.Layers, Stages: 1}
	var want []float32
	for _, s := range subjects(t) {
		if s.layers > 0 {
			continue
		}
		session, _, _ := s.pretrain(t, shard)
		first, sums := replica.Draw(place, [32]byte{}), make([]float32, replica.Size(place))
		r, err := replica.NewOn(session.Pretrainer, place, first, replica.AdamW, s.options(t, shard).Pool)
		must(t, err)
		session.sums = replica.Named(place, sums)
		for range 4 {
			clear(sums)
			e.learn(t, shard.Config.Width, session)
			must(t, r.Gather(sums))
			must(t, r.Step(sums, train.Step{Rate: 3e-3, Scale: 1 / float64(len(e.Tokens))}))
		}
		change := r.Values(nil)
		for i, v := range first {
			change[i] -= v
		}
		if s.device == nil {
			want = change
		}
		t.Logf("%s: %.2g", s.name, wantClose(t, s.name+"'s change", change, want, len(want), min(100*s.limit(model.F32), 0.1)))
	}
}
