package blind

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// An entry has every layer of a model, and the seats of those that are blind.
type entry struct {
	*engine.Stage
	file  engine.Shard
	seats []Seats
}

func openEntry(t *testing.T, dir string, quant model.Quant, blind ...model.Range) *entry {
	checkpoint, err := model.Open(dir)
	must(t, err)
	defer func() { must(t, checkpoint.Close()) }()
	c, pool := checkpoint.Config, engine.NewPool(0)
	t.Cleanup(pool.Close)
	e := &entry{file: engine.Shard{
		Path:      filepath.Join(t.TempDir(), "shard.gguf"),
		ShardSpec: model.ShardSpec{Config: c, Layers: model.Range{End: c.Layers}, Blind: model.Span(blind), Quant: quant},
	}}
	var deals []Deal
	for _, layers := range blind {
		layout, err := NewLayout(c, layers)
		must(t, err)
		deal, local := Deal{Layout: layout}, Local{Layout: layout, Pool: pool}
		for seat := range local.Shares {
			local.Shares[seat] = make([]byte, layout.Bytes())
			deal.Shares[seat] = io.Writer(bytes.NewBuffer(local.Shares[seat][:0]))
		}
		deals, e.seats = append(deals, deal), append(e.seats, local)
	}
	file, err := os.Create(e.file.Path)
	must(t, err)
	must(t, shard.WriteBlind(t.Context(), file, checkpoint, e.file.ShardSpec, haar.New([32]byte{1}, c.Width), NewDealer(&Seed{2}, deals), nil))
	must(t, file.Close())
	keys, err := ReadKeys(e.file, blind)
	must(t, err)
	e.file.Products = NewProducts(keys, e.seats)
	e.Stage, err = e.file.Open(pool)
	must(t, err)
	t.Cleanup(e.Close)
	return e
}

func (e *entry) embed(t *testing.T, tokens []int32) []float32 {
	x := make([]float32, len(tokens)*e.file.Config.Width)
	must(t, e.Embed(tokens, x))
	return x
}

func (e *entry) logits(t *testing.T, tokens []int32) []float32 {
	x, logits, cache := e.embed(t, tokens), make([]float32, len(tokens)*e.file.Config.Vocab), e.NewCache()
	defer cache.Free()
	must(t, e.Forward([]engine.Span{{Cache: cache, Count: len(tokens)}}, x))
	must(t, e.Logits(x, logits))
	return logits
}

// gradient is that of the loss on tokens, for an adapter that has had a little training.
func (e *entry) gradient(t *testing.T, tokens []int32) []float32 {
	const rank = 4
	values := normal(1, engine.AdapterSize(e.file.Config, model.Range{End: e.file.Config.Layers}, rank))
	for i := range values {
		values[i] *= 0.005
	}
	adapter, err := e.NewAdapter(rank, values)
	must(t, err)
	x, sums := e.embed(t, tokens[:len(tokens)-1]), make([]float32, len(values))
	tape := adapter.NewTape(sums)
	must(t, tape.Forward(x, []int{len(tokens) - 1}))
	_, err = tape.Loss(x, tokens[1:], x, nil)
	must(t, err)
	must(t, tape.Backward(x, nil))
	return sums
}

func TestBlindLayersMatchTransformers(t *testing.T) {
	for _, name := range append(testmodel.Names(), "phi3", "qwen3_5") {
		reference, err := testmodel.LoadReference(name)
		must(t, err)
		plain := openEntry(t, testmodel.Dir(name), model.F32)
		layers := plain.file.Config.Layers
		for _, blind := range [][]model.Range{{{End: layers}}, {{First: 1, End: layers}}, {{End: 1}, {First: 1, End: layers}}} {
			e := openEntry(t, testmodel.Dir(name), model.F32, blind...)
			logits, gradient := relativeError(e.logits(t, reference.IDs), reference.Logits), relativeError(e.gradient(t, reference.IDs), plain.gradient(t, reference.IDs))
			if !(logits > 1e-5 && logits < 0.01 && gradient < 0.03) {
				t.Errorf("%s, %v: the relative error is %.2g in the logits and %.2g in the gradient", name, blind, logits, gradient)
			}
		}
	}
}

func TestAnEntrysShardRepeatsAndItsSharesDoNot(t *testing.T) {
	var files, shares [2][]byte
	for i := range files {
		e := openEntry(t, testmodel.Dir("llama"), model.Q8_0, model.Range{End: 2}, model.Range{First: 2, End: 3})
		var err error
		files[i], err = os.ReadFile(e.file.Path)
		must(t, err)
		shares[i] = e.seats[0].(Local).Shares[0]
		tensors, err := e.Tensors()
		must(t, err)
		if _, has := tensors[model.LayerTensor(0, model.Query+".weight")]; has || bytes.Contains(files[i], []byte("blk.0."+model.Query+".weight")) {
			t.Error("the entry has a blind layer's matrix")
		}
	}
	if !bytes.Equal(files[0], files[1]) || bytes.Equal(shares[0], shares[1]) {
		t.Error("two deals must give the same shard, and other shares")
	}
}

func TestRealModelIsCloseToF32(t *testing.T) {
	reference, err := testmodel.LoadReal()
	must(t, err)
	if os.Getenv("GIMBAL_TEST_REAL") != "1" {
		t.Skip("set GIMBAL_TEST_REAL=1 to download and run " + reference.Model)
	}
	dir, err := hub.Fetch(t.Context(), reference.Model, nil)
	must(t, err)
	exact := openEntry(t, dir, model.F32)
	e := openEntry(t, dir, model.Q8_0, exact.file.Layers)
	tokens := reference.Passage.IDs[:128]
	if path := os.Getenv("GIMBAL_TEST_TEXT"); path != "" {
		tokens = tokenise(t, dir, path)[:3*512]
	}
	var c testmodel.Comparison
	for window := range slices.Chunk(tokens, 512) {
		c.Add(window, exact.logits(t, window), e.logits(t, window))
	}
	before, after := c.Perplexities()
	gradient := relativeError(e.gradient(t, tokens[:64]), exact.gradient(t, tokens[:64]))
	t.Logf("%d predictions: KL %.5f; perplexity %.3f in f32 and %.3f blind; an adapter's gradient is off by %.3f", c.Predictions, c.Divergence(), before, after, gradient)
	if !(c.Divergence() <= 0.002 && gradient < 0.1) {
		t.Error("want a KL of at most 0.002, and a gradient within 0.1")
	}
	t.Run("what a seat has", func(t *testing.T) { checkSecrecy(t, e, tokens[:32]) })
}

func tokenise(t *testing.T, dir, path string) []int32 {
	passage, err := os.ReadFile(path)
	must(t, err)
	assets, err := text.ReadAssets(dir)
	must(t, err)
	codec, err := text.New(assets)
	must(t, err)
	tokens, err := codec.Encode(string(passage[:1<<15]))
	must(t, err)
	return tokens
}

// roundedToQ8 rounds in blocks of 32, as q8_0 does to weights and activations alike.
func roundedToQ8(values []float32) (rounded []float32) {
	for block := range slices.Chunk(values, 32) {
		step := float64(max(slices.Max(block), -slices.Min(block))) / 127
		for _, v := range block {
			rounded = append(rounded, float32(step*math.Round(float64(v)/step)))
		}
	}
	return rounded
}

// compareWithQ8 tries each site of an 8B model's layer, with at most so many rows.
func compareWithQ8(tb testing.TB, rows int) {
	c := model.Config{Architecture: model.Llama, Width: 4096, Heads: 32, KVHeads: 8, HeadDim: 128, FFN: 14336}
	for _, site := range c.Layer(0).Sites() {
		m, x := dealMatrix(tb, normal(1, min(site.Outputs(), rows)*site.Inputs), site.Inputs), normal(2, 4*site.Inputs)
		q8, want := &matrix{Site: m.Site, weights: roundedToQ8(m.weights)}, m.exact(x, false)
		blind, quantised := relativeError(m.mustTimes(tb, x, false), want), relativeError(q8.exact(roundedToQ8(x), false), want)
		if tb.Logf("%d x %d: the relative error is %.5f blind and %.5f in q8_0", m.Outputs, m.Inputs, blind, quantised); !(blind <= quantised) {
			tb.Error("want no more than q8_0's")
		}
	}
}

func TestAnEightBillionShapeRoundsNoWorseThanQ8(t *testing.T) { compareWithQ8(t, 64) }

// BenchmarkLargeLayer is the test above with every row. It takes 4 GB of memory.
func BenchmarkLargeLayer(b *testing.B) {
	for b.Loop() {
		compareWithQ8(b, math.MaxInt)
	}
}
