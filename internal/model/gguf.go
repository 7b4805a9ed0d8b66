package model

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

func openGGUF(path string) (*Checkpoint, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{tensors: map[string]stored{}, files: []io.Closer{file}}
	if c.Config, err = ggufConfig(file); err == nil {
		err = c.takeTensors(c.Config.usedTensors(file))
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
	family := gguf.Need[string](s, "general.architecture")
	name, unknown := ggufFamily(family, gguf.Get(s, family+".expert_count", 0) > 0)
	described := families[name]
	switch kind := gguf.Get(s, "general.type", "model"); {
	case s.Err != nil:
		return Config{}, s.Err
	case gguf.Get(s, "gimbal.format", 0) != 0:
		return Config{}, errors.New("this is one stage's shard; give the model that it was published from")
	case gguf.Get(s, "prism.hadamard.version", 0) != 0:
		return Config{}, errors.New("weights with a Hadamard transform folded in (prism.hadamard) are not supported; choose a plain file")
	case kind != "model":
		return Config{}, fmt.Errorf("a file of type %.40q is not supported; give a whole model, with any adapter merged into it", kind)
	case unknown != nil:
		return Config{}, unknown
	}
	has := func(name string) bool { return file.Tensors[name].Data != nil }
	c := Config{
		Architecture: name,
		Width:        gguf.Need[int](s, family+".embedding_length"),
		Layers:       gguf.Need[int](s, family+".block_count") - gguf.Get(s, family+".nextn_predict_layers", 0),
		Heads:        gguf.Need[int](s, family+".attention.head_count"),
		FFN:          gguf.Get(s, family+".feed_forward_length", 0),
		Context:      gguf.Need[int](s, family+".context_length"),
		NormEps:      gguf.Need[float64](s, family+".attention.layer_norm_rms_epsilon"),
		Vocab:        file.Tensors[Embedding].Rows,
		TiedHead:     !has(Head),
		QKVBias:      has(LayerTensor(0, Query+".bias")) || has(LayerTensor(0, "attn_qkv.bias")),
		OutBias:      has(LayerTensor(0, Output+".bias")),
		MLPBias:      has(LayerTensor(0, Up+".bias")),
		QKNorm:       described.qkNorm,
	}
	c.KVHeads = gguf.Get(s, family+".attention.head_count_kv", c.Heads)
	c.HeadDim = gguf.Get(s, family+".attention.key_length", c.Width/max(c.Heads, 1))
	if window := gguf.Get(s, family+".attention.sliding_window", 0); window > 0 && described.slidesInGGUF {
		c.setWindow(window, func(layer int) bool { return described.slides(hfConfig{}, layer) })
	} else if window > 0 { // The file does not say which layers slide, but within the window that makes no difference.
		c.Context = min(c.Context, window)
	}
	c.Experts = ggufExperts(file, c)
	features := c.readGGUFRope(file)
	if !gguf.Get(s, family+".attention.causal", true) {
		features = errors.New("bidirectional attention (attention.causal) is not supported; choose a text generator")
	}
	if described.configureGGUF != nil {
		features = cmp.Or(described.configureGGUF(file, &c), features)
	}
	if !has(Embedding) {
		features = missingGGUFTensor(Embedding)
	}
	return c, cmp.Or(s.Err, features, c.Validate())
}

func missingGGUFTensor(name string) error {
	return fmt.Errorf("tensor %s is missing; download the whole model again", name)
}

// usedTensors splits those that are fused. It leaves out what the config has taken, and the extra layers of a head that predicts several tokens.
func (c Config) usedTensors(file *gguf.Model) map[string]gguf.Stored {
	tensors, blocks := maps.Clone(file.Tensors), gguf.Get(file.Settings, c.GGUFArchitecture()+".block_count", 0)
	maps.DeleteFunc(tensors, func(name string, _ gguf.Stored) bool {
		var layer int
		_, err := fmt.Sscanf(name, "blk.%d.", &layer)
		return err == nil && layer >= c.Layers && layer < blocks || name == ropeShortFactors || name == ropeLongFactors
	})
	c.splitFused(tensors)
	return tensors
}

func (c *Checkpoint) takeTensors(tensors map[string]gguf.Stored) error {
	left := maps.Clone(tensors)
	take := func(want Tensor) (stored, error) {
		name, shape := want.Name, want.Info(F32)
		t, found := tensors[name]
		delete(left, name)
		switch {
		case !found:
			return stored{}, missingGGUFTensor(name)
		case !t.Type.Decodes():
			return stored{}, fmt.Errorf("tensor %s is stored as %v, which is not supported; choose a file in f16, bf16, Q8_0 or a K-quant such as Q4_K_M", name, t.Type)
		case t.Rows != shape.Rows || t.Cols != shape.Cols || t.Size() == 0:
			return stored{}, fmt.Errorf("tensor %s is %d by %d in %v, but the file's settings imply %d by %d; convert the model again",
				name, t.Rows, t.Cols, t.Type, shape.Rows, shape.Cols)
		case t.Type.BlockLen() > 1 && !slices.Contains(c.Quantised, t.Type.String()):
			c.Quantised = append(c.Quantised, t.Type.String())
		}
		s := stored{name: name, shape: []int{want.Rows, want.Cols}, format: t.Type, data: t.Data, interleaved: want.Interleaved}
		return c.Config.DeltaNet.groupValueHeads(want, s), nil
	}
	for _, want := range c.Config.Tensors() {
		var err error
		if whole, half := fusedStack(want); whole.Name != "" && tensors[whole.Name].Data != nil {
			var t stored
			t, err = take(whole)
			c.tensors[want.Name] = t.partOfEachExpert(want, half, 2)
		} else {
			c.tensors[want.Name], err = take(want)
		}
		if err != nil {
			return err
		}
	}
	if _, scaled := left[RopeDivisors]; scaled && c.Config.RopeScaling == nil {
		t, err := take(Tensor{Name: RopeDivisors, Role: Vector, Rows: c.Config.RopeDims() / 2, Cols: 1})
		if err != nil {
			return err
		}
		if c.Config.RopeScaling, err = c.Config.readScaling(t); err != nil {
			return fmt.Errorf("tensor %s: %w", RopeDivisors, err)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("tensor %.100q is no part of a plain %s model, and is not supported; choose another model",
			slices.Min(slices.Collect(maps.Keys(left))), c.Config.Architecture)
	}
	slices.Sort(c.Quantised)
	return nil
}
