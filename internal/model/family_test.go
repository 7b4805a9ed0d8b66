package model_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// fusedCopy stores the tiny Llama as the fused family would.
func fusedCopy(t *testing.T) string {
	llama, dir := open(t, testmodel.Dir("llama")), t.TempDir()
	rename := strings.NewReplacer(
		"model.embed_tokens", "wte", "model.norm", "ln_f", "lm_head", "head", "model.layers", "h",
		"input_layernorm", "ln_1", "self_attn.q_proj", "qkv", "self_attn.k_proj", "qkv", "self_attn.v_proj", "qkv", "self_attn.o_proj", "out",
		"post_attention_layernorm", "ln_2", "mlp.gate_proj", "gate_up", "mlp.up_proj", "gate_up", "mlp.down_proj", "down",
		`"llama"`, `"fused"`, "LlamaFor", "FusedFor")
	var content tensors
	for _, w := range llama.Config.Weights() {
		values := make([]float32, w.Len())
		must(t, llama.Read(w.Parts[0].Name, 0, values))
		w.Name = rename.Replace(w.Name)
		if at := slices.IndexFunc(content, func(t testmodel.Tensor) bool { return t.Name == w.Name }); at >= 0 {
			content[at].Shape[0] += w.Shape[0]
			content[at].Values = append(content[at].Values, values...)
		} else {
			content = append(content, testmodel.Tensor{Weight: w, Values: values})
		}
	}
	must(t, testmodel.WriteSafetensors(filepath.Join(dir, "model.safetensors"), content))
	config, err := os.ReadFile(filepath.Join(testmodel.Dir("llama"), "config.json"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(rename.Replace(string(config))), 0o600))
	return dir
}

func newPool(t *testing.T) *engine.Pool {
	pool := engine.NewPool(1)
	t.Cleanup(pool.Close)
	return pool
}

func TestANewFamilyNeedsOnlyItsDescription(t *testing.T) {
	dir := fusedCopy(t)
	wantRefusal(t, dir, `"fused" is not supported; choose a `)
	model.AddFusedFamily(t)

	checkpoint, path := open(t, dir), filepath.Join(t.TempDir(), "shard")
	c := checkpoint.Config
	must(t, shard.WriteWhole(t.Context(), path, checkpoint, model.F32, nil))
	stage, err := engine.Open(path, c, model.Range{End: c.Layers}, model.F32, newPool(t))
	must(t, err)
	defer stage.Close()
	want, err := testmodel.LoadReference("llama")
	must(t, err)
	x, logits := make([]float32, len(want.IDs)*c.Width), make([]float32, len(want.Logits))
	must(t, stage.Embed(want.IDs, x))
	must(t, stage.Forward([]engine.Span{{Cache: stage.NewCache(), Count: len(want.IDs)}}, x))
	must(t, stage.Logits(x, logits))
	for i, logit := range logits {
		if !(math.Abs(float64(logit-want.Logits[i])) < 1e-4) {
			t.Fatalf("logit %d is %g, and transformers gave %g", i, logit, want.Logits[i])
		}
	}
}

// A layer of attention alone and then one of SwiGLU alone must give the bits of a whole layer, forwards and backwards.
func TestTheEngineFollowsAFamilysSublayers(t *testing.T) {
	model.AddHalfLayerFamilies(t)
	pool, c, weights := newPool(t), testmodel.Config(), map[string][]float32{}
	for _, tensor := range testmodel.Tensors(1) {
		weights[tensor.Parts[0].Name] = tensor.Values
	}
	run := func(families ...string) []float32 {
		const tokens = 7
		x, dx := slices.Clone(weights[model.Embedding][:tokens*c.Width]), slices.Clone(weights[model.Head][:tokens*c.Width])
		var tapes []*engine.Tape
		for _, c.Architecture = range families {
			stage, err := engine.New(c, model.Range{First: 1, End: 2}, model.F32, pool)
			must(t, err)
			defer stage.Close()
			held, err := stage.Tensors()
			must(t, err)
			for name, tensor := range held {
				copy(tensor.Values, weights[name])
			}
			must(t, stage.SetTensors(held))
			tape := stage.NewTape()
			must(t, tape.Forward(x, []int{tokens}))
			tapes = append(tapes, tape)
		}
		for _, tape := range slices.Backward(tapes) {
			must(t, tape.Backward(dx, nil))
		}
		return append(x, dx...)
	}
	if whole := run(model.Llama); !slices.Equal(run("attention", "swiglu"), whole) || slices.Equal(run("swiglu", "attention"), whole) {
		t.Error("the halves do not make the whole layer in their order, and only in it")
	}
}
