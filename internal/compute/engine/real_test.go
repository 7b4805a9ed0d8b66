//go:build !emulated

package engine

import (
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func realModel(tb testing.TB, name string) string {
	if os.Getenv("GIMBAL_TEST_REAL") != "1" {
		tb.Skip("set GIMBAL_TEST_REAL=1 to download and run " + name)
	}
	dir, err := hub.Fetch(tb.Context(), name, nil)
	must(tb, err)
	return dir
}

// windows returns up to three runs of 512 tokens from the start of a file.
func windows(t *testing.T, dir, path string) (windows [][]int32) {
	passage, err := os.ReadFile(path)
	must(t, err)
	assets, err := text.ReadAssets(dir)
	must(t, err)
	codec, err := text.New(assets)
	must(t, err)
	tokens, err := codec.Encode(string(passage[:min(len(passage), 1<<15)]))
	must(t, err)
	for ; len(tokens) >= 512 && len(windows) < 3; tokens = tokens[512:] {
		windows = append(windows, tokens[:512])
	}
	if len(windows) == 0 {
		t.Fatalf("%s has only %d tokens", path, len(tokens))
	}
	return windows
}

// GIMBAL_TEST_TEXT names a file to measure on as well.
func TestRealModelQ8IsCloseToF32(t *testing.T) {
	reference, err := testmodel.LoadReal()
	must(t, err)
	dir, pool := realModel(t, reference.Model), newPool(t, 0)
	exact, quantised := publish(t, dir, 3, model.F32, pool), publish(t, dir, 3, model.Q8_0, pool)
	passage := reference.Passage
	if got := compare(t, exact, quantised, passage.IDs[:passage.Window]); !(math.Abs(got/passage.Perplexity-1) < 1e-4) {
		t.Errorf("the perplexity is %v in f32, and %v in transformers", got, passage.Perplexity)
	}
	if path := os.Getenv("GIMBAL_TEST_TEXT"); path != "" {
		compare(t, exact, quantised, windows(t, dir, path)...)
	}
}

// compare checks the mean KL divergence between two rings, and returns the exact one's perplexity.
func compare(t *testing.T, exact, quantised *ring, windows ...[]int32) float64 {
	var c testmodel.Comparison
	for _, tokens := range windows {
		c.Add(tokens, exact.logits(t, tokens), quantised.logits(t, tokens))
	}
	perplexity, after := c.Perplexities()
	t.Logf("%v predictions: KL %.5f; perplexity %.3f in f32 and %.3f in q8_0", c.Predictions, c.Divergence(), perplexity, after)
	if !(c.Divergence() <= 0.006) {
		t.Error("want a KL of at most 0.006")
	}
	return perplexity
}

// BenchmarkRealModel runs three stages with their ports and the head, but no network. GOMAXPROCS sets the threads.
func BenchmarkRealModel(b *testing.B) {
	r := publish(b, realModel(b, "HuggingFaceTB/SmolLM2-360M-Instruct"), 3, model.Q8_0, newPool(b, 0))
	tokens, caches := make([]int32, 4000), r.newCaches()
	for i := range tokens {
		tokens[i] = int32(i * 7919 % r.config.Vocab)
	}
	x, logits := make([]float32, len(tokens)*r.config.Width), make([]float32, 16*r.config.Vocab)
	// The last so many tokens go through the head.
	measure := func(name string, position, count, heads int) {
		b.Run(name, func(b *testing.B) {
			if held := caches[0].Len(); held < position {
				r.forward(b, caches, held, tokens[held:position], x[:(position-held)*r.config.Width])
			}
			b.ReportAllocs()
			for b.Loop() {
				r.forward(b, caches, position, tokens[:count], x[:count*r.config.Width])
				must(b, r.stages[0].Logits(x[(count-heads)*r.config.Width:count*r.config.Width], logits[:heads*r.config.Vocab]))
			}
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
	measure("prefill-512", 0, 512, 1)
	measure("decode-at-64", 64, 1, 1)
	for _, count := range []int{2, 4, 8, 16} {
		measure(fmt.Sprint("verify-", count, "-at-64"), 64, count, count)
	}
	measure("decode-at-4000", len(tokens), 1, 1)
	measure("prefill-32-at-4000", len(tokens), 32, 1)
}
