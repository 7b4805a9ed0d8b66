package train

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/peft"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// logitsOf runs a whole model in a basis, with an adapter of rank 3 unless values is nil.
func logitsOf(t *testing.T, dir string, basis *haar.Transform, values []float32) []float32 {
	checkpoint, err := model.Open(dir)
	check(t, err)
	defer func() { _ = checkpoint.Close() }()
	c, path := checkpoint.Config, filepath.Join(t.TempDir(), "shard")
	file, err := os.Create(path)
	check(t, err)
	check(t, errors.Join(shard.Write(t.Context(), file, checkpoint, model.Range{End: c.Layers}, basis, model.F32, nil), file.Close()))
	pool := engine.NewPool(1)
	defer pool.Close()
	stage, err := engine.Open(path, c, model.Range{End: c.Layers}, model.F32, pool)
	check(t, err)
	defer stage.Close()
	cache := stage.NewCache()
	if values != nil {
		adapter, err := stage.NewAdapter(3, values)
		check(t, err)
		cache = adapter.NewCache()
	}
	tokens := []int32{5, 9, 2, 30, 17, 4}
	x, logits := make([]float32, len(tokens)*c.Width), make([]float32, len(tokens)*c.Vocab)
	check(t, errors.Join(stage.Embed(tokens, x), stage.Forward([]engine.Span{{Cache: cache, Count: len(tokens)}}, x), stage.Logits(x, logits)))
	return logits
}

func farthest(a, b []float32) (most float64) {
	for i := range a {
		most = max(most, math.Abs(float64(a[i]-b[i])))
	}
	return most
}

func TestAnUnfoldedAdapterMergedIntoTheOriginalGivesTheShardsLogits(t *testing.T) {
	for _, family := range append(testmodel.Names(), "granite", "qwen2_moe", "qwen3_moe", "phi3", "qwen3_5") {
		t.Run(family, func(t *testing.T) {
			root := t.TempDir()
			base, exported, merged := filepath.Join(root, "base"), filepath.Join(root, "adapter"), filepath.Join(root, "merged")
			check(t, testmodel.Copy(testmodel.Dir(family), base, func(w testmodel.Tensor) {
				if part := w.Parts[0]; part.Role == model.FoldedNorm && part.Layer == 1 {
					if copy(w.Values, []float32{0, -1e-42, 1e-9, -0.5}); family == "qwen3_5" {
						w.Values[0] = -1
					}
				}
			}))
			checkpoint, err := model.Open(base)
			check(t, err)
			defer func() { _ = checkpoint.Close() }()
			c, random := checkpoint.Config, rand.New(rand.NewPCG(1, 2))
			tuned := state{values: make([]float32, engine.AdapterSize(c, model.Range{End: c.Layers}, 3))}
			for i := range tuned.values {
				tuned.values[i] = float32(0.1 * random.NormFloat64())
			}
			norms, err := ReadNorms(checkpoint)
			check(t, err)
			basis := haar.New([32]byte{7}, c.Width)
			adapter := peft.Adapter{Config: c, Rank: 3, Matrices: map[string]peft.Factors{}, Norms: NormScales{}}
			check(t, Unfold(&adapter, tuned.encode(true), model.Range{End: c.Layers}, basis, norms))
			check(t, adapter.Write(exported))
			check(t, testmodel.Merge(base, exported, merged))

			want, other := logitsOf(t, base, basis, tuned.values), haar.New([32]byte{8}, c.Width)
			change, miss := farthest(want, logitsOf(t, base, other, nil)), farthest(want, logitsOf(t, merged, other, nil))
			if !(miss < change/1000) || len(adapter.Norms) != 2 {
				t.Errorf("the adapter moves the logits by %g, and its export misses them by %g, with %d norms replaced", change, miss, len(adapter.Norms))
			}
		})
	}
}
