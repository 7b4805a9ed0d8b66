package model

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/gguf"
)

const ropeDivisors = "rope_freqs.weight"

func openGGUF(path string) (*Checkpoint, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{tensors: map[string]stored{}, files: []io.Closer{file}}
	if c.Config, err = ggufConfig(file); err == nil {
		err = c.takeTensors(file.Tensors)
	}
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// ggufConfig gives a setting that is left out llama.cpp's default.
func ggufConfig(file *gguf.Model) (Config, error) {
	s := file.Settings
	family := gguf.Need[string](s, "general.architecture") // Mistral's is llama
	switch kind := gguf.Get(s, "general.type", "model"); {
	case s.Err != nil:
		return Config{}, s.Err
	case gguf.Get(s, "gimbal.format", 0) != 0:
		return Config{}, errors.New("this is one stage's shard; give the model that it was published from")
	case kind != "model":
		return Config{}, fmt.Errorf("a file of type %.40q is not supported; give a whole model, with any adapter merged into it", kind)
	case family != Llama && family != Qwen2 && family != Qwen3:
		return Config{}, unsupportedArchitecture(family)
	}
	has := func(name string) bool { return file.Tensors[name].Data != nil }
	c := Config{
		Architecture: family,
		Width:        gguf.Need[int](s, family+".embedding_length"),
		Layers:       gguf.Need[int](s, family+".block_count"),
		Heads:        gguf.Need[int](s, family+".attention.head_count"),
		FFN:          gguf.Need[int](s, family+".feed_forward_length"),
		Context:      gguf.Need[int](s, family+".context_length"),
		NormEps:      gguf.Need[float64](s, family+".attention.layer_norm_rms_epsilon"),
		RopeTheta:    gguf.Get(s, family+".rope.freq_base", 10000.0),
		Vocab:        file.Tensors["token_embd.weight"].Rows,
		TiedHead:     !has("output.weight"),
		QKVBias:      has("blk.0.attn_q.bias"),
		OutBias:      has("blk.0.attn_output.bias"),
		MLPBias:      has("blk.0.ffn_up.bias"),
		QKNorm:       family == Qwen3,
	}
	c.KVHeads = gguf.Get(s, family+".attention.head_count_kv", c.Heads)
	c.HeadDim = gguf.Get(s, family+".attention.key_length", c.Width/max(c.Heads, 1))
	if window := gguf.Get(s, family+".attention.sliding_window", 0); window > 0 {
		c.Context = min(c.Context, window) // within which attention is full
	}
	features := checkGGUFFeatures(s, c)
	if !has("token_embd.weight") {
		features = missingGGUFTensor("token_embd.weight")
	}
	return c, cmp.Or(s.Err, features, c.Validate())
}

func checkGGUFFeatures(s *gguf.Settings, c Config) error {
	prefix := c.Architecture + "."
	scaling := "none"
	if factor := gguf.Get(s, prefix+"rope.scaling.factor", gguf.Get(s, prefix+"rope.scale_linear", 0.0)); factor != 0 && factor != 1 {
		scaling = "linear"
	}
	switch scaling = gguf.Get(s, prefix+"rope.scaling.type", scaling); {
	case scaling != "none":
		return fmt.Errorf("RoPE type %.40q is not supported; choose a model with default or llama3 RoPE", scaling)
	case gguf.Get(s, prefix+"expert_count", 0) > 0:
		return errors.New("a mixture of experts (expert_count) is not supported; choose a dense model")
	case !gguf.Get(s, prefix+"attention.causal", true):
		return errors.New("bidirectional attention (attention.causal) is not supported; choose a text generator")
	case gguf.Get(s, prefix+"rope.dimension_count", c.HeadDim) != c.HeadDim:
		return errors.New("partial rotary (rope.dimension_count) is not supported; choose a model whose RoPE turns the whole head")
	}
	return nil
}

func missingGGUFTensor(name string) error {
	return fmt.Errorf("tensor %s is missing; download the whole model again", name)
}

func (c *Checkpoint) takeTensors(tensors map[string]gguf.Stored) error {
	left := maps.Clone(tensors)
	take := func(name string, shape ...int) (stored, error) {
		t, found := left[name]
		delete(left, name)
		switch rows, cols := (Weight{Shape: shape[:len(shape)-1]}).Len(), shape[len(shape)-1]; {
		case !found:
			return stored{}, missingGGUFTensor(name)
		case t.Type.BlockLen() == 0:
			return stored{}, fmt.Errorf("tensor %s is stored as %v, which is not supported; choose a file in f16, bf16, Q8_0 or a K-quant such as Q4_K_M", name, t.Type)
		case int64(t.Rows) != rows || t.Cols != cols || t.Size() == 0:
			return stored{}, fmt.Errorf("tensor %s is %d by %d in %v, but the file's settings imply %v; convert the model again", name, t.Rows, t.Cols, t.Type, shape)
		case t.Type.BlockLen() > 1 && !slices.Contains(c.Quantised, t.Type.String()):
			c.Quantised = append(c.Quantised, t.Type.String())
		}
		return stored{shape: shape, format: t.Type, data: t.Data}, nil
	}
	for _, weight := range c.Config.Weights() {
		name := GGUFName(weight.Name)
		t, err := take(name, weight.Shape...)
		if err != nil {
			return err
		}
		if !c.Config.RopeHalves() && (strings.Contains(name, ".attn_q.") || strings.Contains(name, ".attn_k.")) {
			t.interleaved = c.Config.HeadDim
		}
		c.tensors[weight.Name] = t
	}
	if _, scaled := left[ropeDivisors]; scaled {
		t, err := take(ropeDivisors, c.Config.HeadDim/2)
		if err != nil {
			return err
		}
		if c.Config.RopeScaling, err = c.Config.readScaling(t); err != nil {
			return fmt.Errorf("tensor %s: %w", ropeDivisors, err)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("tensor %.100q is no part of a plain %s model, and is not supported; choose another model",
			slices.Min(slices.Collect(maps.Keys(left))), c.Config.Architecture)
	}
	slices.Sort(c.Quantised)
	return nil
}
