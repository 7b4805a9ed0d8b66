package model_test

import (
	"bufio"
	"bytes"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func near(tolerance float64) func(a, b float32) bool {
	return func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }
}

func TestGGUFIsTheModelThatWasConverted(t *testing.T) {
	for family, test := range map[string]struct {
		file      string
		tolerance float64
		quantised []string
	}{
		"llama":       {"llama-00002-of-00003.gguf", 0, nil},
		"mistral":     {"mistral.gguf", 1e-3, []string{"q8_0"}},
		"phi3":        {"phi3.gguf", 0, nil},
		"smollm3":     {"smollm3.gguf", 0, nil},
		"qwen3_5":     {"qwen3_5.gguf", 1e-7, nil},
		"qwen3_5_moe": {"qwen3_5_moe.gguf", 1e-7, nil},
		"qwen2":       {"qwen2.gguf", 0, nil},
		"qwen3":       {"qwen3.gguf", 0, nil},
	} {
		got, want := open(t, filepath.Join("testdata", test.file)), open(t, testmodel.Dir(family))
		same := func(a, b float32) bool { return near(1e-6)(a/b, 1) }
		rope := func(c model.Config) []float32 {
			return slices.Concat(c.RopeFrequencies(), c.ShortRope().RopeFrequencies(), []float32{c.RopeMagnitude()})
		}
		if !slices.EqualFunc(rope(got.Config), rope(want.Config), same) {
			t.Errorf("%s: got the frequencies %v, want %v", family, rope(got.Config), rope(want.Config))
		}
		config := want.Config
		if config.RopeScaling = got.Config.RopeScaling; family == model.Mistral {
			config.Architecture = model.Llama
		}
		if got.Config != config || !slices.Equal(got.Quantised, test.quantised) {
			t.Fatalf("%s: got %+v in %v, want %+v", family, got.Config, got.Quantised, config)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for _, weight := range config.Tensors() {
			values, original := make([]float32, weight.Len()), make([]float32, weight.Len())
			must(t, want.Read(weight.Name, 0, original))
			for at, n := 0, 0; at < len(values); at += n { // in pieces that ignore rows and blocks
				n = min(random.IntN(200), len(values)-at)
				must(t, got.Read(weight.Name, int64(at), values[at:at+n]))
			}
			if !slices.EqualFunc(values, original, near(test.tolerance)) {
				t.Errorf("%s: %s differs", family, weight.Name)
			}
		}
	}
}

func TestSplitGGUFNeedsEveryPart(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	must(t, os.Rename(filepath.Join(dir, "llama-00003-of-00003.gguf"), filepath.Join(dir, "renamed.gguf")))
	wantRefusal(t, filepath.Join(dir, "llama-00001-of-00003.gguf"), "llama-00003-of-00003.gguf is missing")
	wantRefusal(t, filepath.Join(dir, "renamed.gguf"), "one of 3 parts")
}

// zeroGGUF writes a one-layer model of zeros. A nil setting, or a tensor with no rows, is left out.
func zeroGGUF(t testing.TB, changes gguf.Metadata, changed ...gguf.Info) string {
	settings := gguf.Metadata{"general.architecture": "llama", "llama.attention.layer_norm_rms_epsilon": float32(1e-5)}
	for key, value := range map[string]uint32{
		"embedding_length": 32, "block_count": 1, "attention.head_count": 4, "feed_forward_length": 32, "context_length": 64,
	} {
		settings["llama."+key] = value
	}
	maps.Copy(settings, changes)
	maps.DeleteFunc(settings, func(_ string, value any) bool { return value == nil })
	var infos []gguf.Info
	for name, rows := range map[string]int{
		"token_embd": 5, "output_norm": 1, "blk.0.attn_norm": 1, "blk.0.ffn_norm": 1, "blk.0.attn_q": 32, "blk.0.attn_k": 32,
		"blk.0.attn_v": 32, "blk.0.attn_output": 32, "blk.0.ffn_gate": 32, "blk.0.ffn_up": 32, "blk.0.ffn_down": 32,
	} {
		if !slices.ContainsFunc(changed, func(i gguf.Info) bool { return i.Name == name+".weight" }) {
			infos = append(infos, gguf.Info{Name: name + ".weight", Rows: rows, Cols: 32})
		}
	}
	infos = slices.DeleteFunc(append(infos, changed...), func(i gguf.Info) bool { return i.Rows == 0 })
	file, err := os.Create(filepath.Join(t.TempDir(), "model.gguf"))
	must(t, err)
	out := bufio.NewWriter(file)
	w, err := gguf.NewWriter(out, settings, infos)
	must(t, err)
	for _, info := range infos {
		_, err := w.Write(make([]byte, info.Size()))
		must(t, err)
	}
	must(t, out.Flush())
	must(t, file.Close())
	return file.Name()
}

func TestGGUFRefusals(t *testing.T) {
	if c := open(t, zeroGGUF(t, gguf.Metadata{"llama.attention.sliding_window": uint32(16)})).Config; c.Context != 16 || !c.TiedHead {
		t.Errorf("got %+v", c)
	}
	for want, changes := range map[string]gguf.Metadata{
		`"gemma2" is not supported`:     {"general.architecture": "gemma2"},
		`"adapter" is not supported`:    {"general.type": "adapter"},
		"one stage's shard":             {"gimbal.format": uint32(1)},
		"expert_used_count is missing":  {"llama.expert_count": uint32(8)},
		`"xpos" is not supported`:       {"llama.rope.scaling.type": "xpos"},
		"scaling factor is 0.5":         {"llama.rope.scale_linear": float32(0.5)},
		"Hadamard":                      {"prism.hadamard.version": uint32(1)},
		"partial rotary":                {"llama.rope.dimension_count": uint32(4)},
		"llama.block_count is missing":  {"llama.block_count": nil},
		"llama.rope.freq_base is of":    {"llama.rope.freq_base": "large"},
		"number of heads is 0":          {"llama.attention.head_count": uint32(0)},
		"blk.1.attn_norm.weight is mis": {"llama.block_count": uint32(2)},
	} {
		wantRefusal(t, zeroGGUF(t, changes), want)
	}
	for want, tensor := range map[string]gguf.Info{
		"token_embd.weight is missing": {Name: "token_embd.weight"},
		"attn_k.weight is 8 by 32":     {Name: "blk.0.attn_k.weight", Rows: 8, Cols: 32},
		`"output.bias" is no part`:     {Name: "output.bias", Rows: 1, Cols: 5},
		"RoPE scaling is not":          {Name: "rope_freqs.weight", Rows: 1, Cols: 4},
	} {
		wantRefusal(t, zeroGGUF(t, nil, tensor), want)
	}

	path := zeroGGUF(t, nil)
	file, err := os.ReadFile(path)
	must(t, err)
	const name, dimensions = "blk.0.ffn_up.weight", 4 + 2*8
	file[bytes.Index(file, []byte(name))+len(name)+dimensions] = 16
	must(t, os.WriteFile(path, file, 0o600))
	wantRefusal(t, path, name+" is stored as iq2_xxs")
}

// FuzzGGUF changes only the header, since the tensors would take nearly every mutation of a whole file.
func FuzzGGUF(f *testing.F) {
	path := zeroGGUF(f, gguf.Metadata{"llama.attention.head_count_kv": uint32(4), "llama.rope.freq_base": float32(1e4)})
	original, err := os.ReadFile(path)
	must(f, err)
	const headerBytes = 1100
	f.Add(original[:headerBytes])
	f.Fuzz(func(t *testing.T, header []byte) {
		must(t, os.WriteFile(path, slices.Concat(header, original[headerBytes:]), 0o600))
		c, err := model.Open(path)
		if err != nil {
			return
		}
		defer func() { must(t, c.Close()) }()
		must(t, c.Config.Validate())
		for _, weight := range c.Config.Tensors() {
			if err := c.Read(weight.Name, 0, make([]float32, weight.Len())); err != nil && !strings.Contains(err.Error(), "damaged") {
				t.Errorf("a file that opened cannot be read: %v", err)
			}
		}
	})
}
