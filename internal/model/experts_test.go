package model_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// The engine's tests compare the original layouts with transformers.
func TestEveryLayoutOfAMixtureHasTheSameWeights(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, family := range testmodel.Mixtures() {
		dir := filepath.Join("testdata", "experts", family)
		original := open(t, filepath.Join(dir, "original"))
		layouts, err := os.ReadDir(dir)
		must(t, err)
		for _, layout := range layouts {
			other := open(t, filepath.Join(dir, layout.Name()))
			if !slices.Equal(other.Config.Tensors(), original.Config.Tensors()) || other.Config.Experts != original.Config.Experts ||
				other.Config.Sliding != original.Config.Sliding || other.Config.RopeMagnitude() != original.Config.RopeMagnitude() ||
				!slices.Equal(other.Config.RopeFrequencies(), original.Config.RopeFrequencies()) {
				t.Fatalf("%s, %s: got %+v, want %+v", family, layout.Name(), other.Config, original.Config)
			}
			for _, tensor := range original.Config.Tensors() {
				want, got := make([]float32, tensor.Len()), make([]float32, tensor.Len())
				must(t, original.Read(tensor.Name, 0, want))
				for at := 0; at < len(got); {
					end := min(at+1+random.IntN(3*tensor.Cols+200), len(got))
					must(t, other.Read(tensor.Name, int64(at), got[at:end]))
					at = end
				}
				if !slices.Equal(got, want) {
					t.Errorf("%s, %s: %s differs", family, layout.Name(), tensor.Name)
				}
			}
		}
	}
}

func TestAMixtureThatIsNotAsItsConfigSaysIsRefused(t *testing.T) {
	for _, c := range []struct{ family, layout, setting, words string }{
		{"qwen3_moe", "original", `"num_experts":3`, "experts.2.gate_proj.weight is missing"},
		{"qwen3_moe", "original", `"moe_intermediate_size":64`, "has shape [32 32], but config.json implies [64 32]"},
		{"qwen3_moe", "stacked", `"num_experts":3`, "gate_up_proj has shape [2 64 32]"},
		{"qwen3_moe", "stacked", `"num_experts_per_tok":3`, "experts for each token is 3"},
		{"qwen3_moe", "stacked", `"decoder_sparse_step":0`, "decoder_sparse_step is 0"},
		{"qwen3_moe", "stacked", `"quantization_config":{"quant_method":"mxfp4"}`, "already quantised"},
		{"granitemoe", "original", `"num_local_experts":0`, "number of experts is 0"},
		{"granitemoe", "original", `"logits_scaling":0`, "multipliers"},
	} {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "experts", c.family, c.layout))))
		path := filepath.Join(dir, "config.json")
		config, err := os.ReadFile(path)
		must(t, err)
		for config[len(config)-1] != '}' {
			config = config[:len(config)-1]
		}
		must(t, os.WriteFile(path, append(config[:len(config)-1], ","+c.setting+"}"...), 0o600))
		wantRefusal(t, dir, c.words)
	}
}

func TestATokenReadsOnlyItsExperts(t *testing.T) {
	c := open(t, testmodel.Dir("qwen2_moe")).Config
	whole, stored := model.Range{End: c.Layers}, int64(0)
	for _, tensor := range c.Tensors() {
		if tensor.Role == model.Matrix {
			stored += tensor.Len()
		}
	}
	const unusedExperts, embedding = 3 * 3 * (3 * 32 * 32), 131 * 32
	if whole.Stored(c) != stored || whole.Cost(c) != stored-unusedExperts-embedding {
		t.Errorf("of %d weights, it stores %d and reads %d", stored, whole.Stored(c), whole.Cost(c))
	}
}

// The counts are those that the makers give, in billions. Some count the embedding among the weights that a token reads.
func TestRealMixturesConfigs(t *testing.T) {
	for name, want := range map[string]struct{ stored, read float64 }{
		"granite-3.3-2b-instruct": {2.5, 2.5}, "granite-3.1-1b-a400m-instruct": {1.3, 0.4},
		"Mixtral-8x7B-v0.1": {46.7, 12.9}, "Qwen3-30B-A3B": {30.5, 3.3}, "gpt-oss-20b": {20.9, 3.6},
	} {
		dir := t.TempDir()
		config, err := os.ReadFile(filepath.Join("testdata", "configs", name+".json"))
		must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600)))
		c, err := model.ReadConfig(dir)
		must(t, err)
		whole := model.Range{End: c.Layers}
		stored, read, embedding := float64(whole.Stored(c))/1e9, float64(whole.Cost(c))/1e9, float64(c.Vocab*c.Width)/1e9
		if math.Abs(stored-want.stored) > 0.06 || want.read < read-0.06 || want.read > read+embedding+0.06 {
			t.Errorf("%s stores %.2f billion weights, and reads %.2f", name, stored, read)
		}
	}
}

func TestWhatChoosesExpertsIsStoredMoreFinely(t *testing.T) {
	want := map[string]string{model.Router: "f32", model.Query: "f16", model.Output: "f16", model.ExpertUp: "q8_0", model.SharedDown: "q8_0"}
	for _, tensor := range open(t, testmodel.Dir("qwen2_moe")).Config.Tensors() {
		for part, format := range want {
			if got := tensor.Info(model.Q8_0).Type.String(); tensor.Name == model.LayerTensor(0, part+".weight") && got == format {
				delete(want, part)
			}
		}
	}
	if len(want) > 0 {
		t.Errorf("these are missing, or in another format: %v", want)
	}
}
