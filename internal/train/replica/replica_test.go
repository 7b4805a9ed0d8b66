package replica

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/builtin"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/internal/train"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A whole is a model in one stage.
type whole struct {
	*Replica
	tape *Tape
	sums []float32
}

func placeOf(c model.Config) train.Place {
	return train.Place{Config: c, Layers: model.Range{End: c.Layers}, Stages: 1}
}

func newWhole(t *testing.T, p train.Place, values []float32, optimiser Optimiser, threads int) whole {
	t.Helper()
	pool := engine.NewPool(threads)
	t.Cleanup(pool.Close)
	r, err := New(p, values, optimiser, pool)
	must(t, err)
	t.Cleanup(r.Close)
	sums := make([]float32, Size(p))
	return whole{r, r.NewTape(sums), sums}
}

// learn takes a clipped step on a text, and returns the mean loss before it.
func (w whole) learn(t *testing.T, text []int32, lengths []int, rate float64) float64 {
	t.Helper()
	tokens, targets := text[:len(text)-1], text[1:]
	x := make([]float32, len(tokens)*w.place.Config.Width)
	clear(w.sums)
	must(t, w.tape.Embed(tokens, x))
	must(t, w.tape.Forward(x, lengths))
	loss, err := w.tape.Loss(x, targets, x)
	must(t, err)
	must(t, w.tape.Backward(x))
	must(t, w.tape.EmbedBackward(tokens, x))
	mean := 1 / float64(len(targets))
	must(t, w.Step(w.sums, train.Step{Rate: rate, Scale: mean * min(1, 1/(mean*math.Sqrt(train.Squares(w.sums))+1e-6))}))
	return loss * mean
}

// tinyValues reads a tiny model as it is, but for the scales of the norms on its stream.
func tinyValues(t *testing.T, name string) (train.Place, []float32) {
	t.Helper()
	checkpoint, err := model.Open(testmodel.Dir(name))
	must(t, err)
	defer func() { _ = checkpoint.Close() }()
	p := placeOf(checkpoint.Config)
	values := make([]float32, Size(p))
	for _, tensor := range Tensors(p) {
		for row := range tensor.Rows {
			dst := tensor.Of(values)[tensor.GGUFRow(row)*tensor.Cols:][:tensor.Cols]
			if tensor.Name == model.HeadMix {
				dst[row] = 1
				continue
			}
			must(t, checkpoint.Read(tensor.Source, int64(row*tensor.Cols), dst))
		}
	}
	return p, values
}

// A summary is a tensor's length, and its component along the first weights.
type summary [2]float64

func (want summary) check(t *testing.T, what string, got, first []float32, scale, tolerance float64) {
	t.Helper()
	var along float64
	for i, v := range got {
		along += float64(v) * float64(first[i])
	}
	length, along := scale*math.Sqrt(train.Squares(got)), scale*along/math.Sqrt(train.Squares(first))
	if limit := tolerance * want[0]; !(math.Abs(length-want[0]) <= limit && math.Abs(along-want[1]) <= limit) {
		t.Errorf("%s has length %g and component %g, where PyTorch has %v", what, length, along, want)
	}
}

func TestGradientsAndStepsMatchPyTorch(t *testing.T) {
	var fixture struct {
		Rates   []float64
		Lengths []int
		Runs    map[string]struct {
			Losses             []float64
			Gradients, Changes map[string]summary
		}
	}
	data, err := os.ReadFile(filepath.Join("testdata", "pytorch.json"))
	must(t, err)
	must(t, json.Unmarshal(data, &fixture))
	for _, family := range trainable {
		for _, optimiser := range []Optimiser{AdamW, Muon} {
			name := family + "/" + string(optimiser)
			t.Run(name, func(t *testing.T) {
				want := fixture.Runs[name]
				reference, err := testmodel.LoadReference(family)
				must(t, err)
				p, first := tinyValues(t, family)
				if len(want.Changes) != len(Tensors(p)) {
					t.Fatalf("PyTorch trained %d tensors, and the replica has %d", len(want.Changes), len(Tensors(p)))
				}
				w, ids := newWhole(t, p, first, optimiser, 2), reference.IDs
				for step, rate := range fixture.Rates {
					loss := w.learn(t, slices.Concat(ids[7*step:], ids[:7*step]), fixture.Lengths, rate)
					if !(math.Abs(loss/want.Losses[step]-1) < 1e-4) {
						t.Errorf("step %d has loss %g, and PyTorch's %g", step, loss, want.Losses[step])
					}
					for _, tensor := range Tensors(p) {
						if step == 0 {
							want.Gradients[tensor.Name].check(t, "the gradient of "+tensor.Name, tensor.Of(w.sums), tensor.Of(first), 1/float64(len(ids)-1), 1e-4)
						}
					}
				}
				change := w.Values(nil)
				for i, v := range first {
					change[i] -= v
				}
				for _, tensor := range Tensors(p) {
					want.Changes[tensor.Name].check(t, "the change of "+tensor.Name, tensor.Of(change), tensor.Of(first), 1, 1e-3)
				}
			})
		}
	}
}

func smallPlace() train.Place {
	c := builtin.Config()
	c.Layers = 1
	return placeOf(c)
}

var verse = func() (tokens []int32) {
	for _, b := range []byte("Shall I compare thee to a summer's day? Thou art") {
		tokens = append(tokens, int32(b))
	}
	return tokens
}()

func TestACopyGoesOnToTheSameBitsWithOtherThreads(t *testing.T) {
	p, lengths := smallPlace(), []int{30, len(verse) - 31}
	for _, optimiser := range []Optimiser{AdamW, Muon} {
		original := newWhole(t, p, Draw(p, [32]byte{1}), optimiser, 1)
		before := original.learn(t, verse, lengths, 3e-3)
		copied := newWhole(t, p, Draw(p, [32]byte{2}), optimiser, 3)
		must(t, copied.Set(original.Values(nil)))
		copy(copied.state, original.state)
		after := original.learn(t, verse, lengths, 3e-3)
		if copied.learn(t, verse, lengths, 3e-3) != after || !slices.Equal(copied.Values(nil), original.Values(nil)) || after >= before {
			t.Errorf("with %s the copy differs, or the loss went from %g to %g", optimiser, before, after)
		}
	}
}

func TestBadNumbersChangeNothing(t *testing.T) {
	p := smallPlace()
	first := Draw(p, [32]byte{})
	w, good := newWhole(t, p, first, "", 1), train.Step{Rate: 0.1, Scale: 1}
	spoilt := func(size int, v float64) []float32 {
		values := make([]float32, size)
		values[size-2] = float32(v)
		return values
	}
	for name, err := range map[string]error{
		"short weights":     w.Set(first[1:]),
		"infinite weights":  w.Set(spoilt(len(first), math.Inf(-1))),
		"NaN gradient":      w.Step(spoilt(len(first), math.NaN()), good),
		"short gradient":    w.Step(first[1:], good),
		"NaN rate":          w.Step(first, train.Step{Rate: math.NaN(), Scale: 1}),
		"NaN in a shard":    WriteShard(io.Discard, p, spoilt(len(first), math.NaN()), model.F32),
		"too large for f16": WriteShard(io.Discard, p, spoilt(len(first), 1e6), model.F16),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	if !slices.Equal(w.Values(nil), first) || train.Squares(w.state) != 0 {
		t.Error("a refusal changed the replica")
	}
	if err := Supports(model.Config{Architecture: "mixtral"}); err == nil || !strings.Contains(err.Error(), "mixtral") {
		t.Errorf("a mixture gave %v", err)
	}
}

func TestShardsOpenAndGiveTheValuesBack(t *testing.T) {
	tied, _ := tinyValues(t, "qwen2")
	tied.Config.TiedHead = true
	later := train.Place{Config: builtin.Config(), Layers: model.Range{First: 2, End: 3}}
	for _, p := range []train.Place{smallPlace(), tied, later} {
		values := Draw(p, [32]byte{3})
		for quant, tolerance := range map[model.Quant]float64{model.F32: 0, model.F16: 1e-3, model.Q8_0: 0.01, model.Q4_0: 0.1} {
			var file bytes.Buffer
			path := filepath.Join(t.TempDir(), "shard.gguf")
			must(t, WriteShard(&file, p, values, quant))
			must(t, os.WriteFile(path, file.Bytes(), 0o600))
			read, err := ReadShard(path, p, quant)
			must(t, err)
			for i, v := range values {
				read[i] -= v
			}
			if lost := math.Sqrt(train.Squares(read) / train.Squares(values)); !(lost <= tolerance) {
				t.Errorf("%s lost %g of layers %v", quant, lost, p.Layers)
			}
		}
	}
}
