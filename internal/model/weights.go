package model

import "fmt"

// The names of a checkpoint's weights outside the layers.
const (
	Embedding = "model.embed_tokens.weight"
	FinalNorm = "model.norm.weight"
	Head      = "lm_head.weight"
)

// Weight is a tensor that a checkpoint must hold. A matrix's shape is [out, in].
type Weight struct {
	Name  string
	Shape []int
}

// Len returns the number of elements.
func (w Weight) Len() int64 {
	n := int64(1)
	for _, size := range w.Shape {
		n *= int64(size)
	}
	return n
}

// LayerPrefix returns what the names of a layer's weights start with.
func LayerPrefix(layer int) string { return fmt.Sprintf("model.layers.%d.", layer) }

// Weights lists every tensor of a checkpoint of this shape.
func (c Config) Weights() []Weight {
	weights := []Weight{{Embedding, []int{c.Vocab, c.Width}}, {FinalNorm, []int{c.Width}}}
	if !c.TiedHead {
		weights = append(weights, Weight{Head, []int{c.Vocab, c.Width}})
	}
	for layer := range c.Layers {
		weights = append(weights, c.layerWeights(LayerPrefix(layer))...)
	}
	return weights
}

func (c Config) layerWeights(prefix string) []Weight {
	var weights []Weight
	add := func(name string, shape ...int) { weights = append(weights, Weight{prefix + name, shape}) }
	linear := func(name string, out, in int, biased bool) {
		add(name+".weight", out, in)
		if biased {
			add(name+".bias", out)
		}
	}
	add("input_layernorm.weight", c.Width)
	linear("self_attn.q_proj", c.Heads*c.HeadDim, c.Width, c.QKVBias)
	linear("self_attn.k_proj", c.KVHeads*c.HeadDim, c.Width, c.QKVBias)
	linear("self_attn.v_proj", c.KVHeads*c.HeadDim, c.Width, c.QKVBias)
	linear("self_attn.o_proj", c.Width, c.Heads*c.HeadDim, c.OutBias)
	if c.QKNorm {
		add("self_attn.q_norm.weight", c.HeadDim)
		add("self_attn.k_norm.weight", c.HeadDim)
	}
	add("post_attention_layernorm.weight", c.Width)
	linear("mlp.gate_proj", c.FFN, c.Width, c.MLPBias)
	linear("mlp.up_proj", c.FFN, c.Width, c.MLPBias)
	linear("mlp.down_proj", c.Width, c.FFN, c.MLPBias)
	return weights
}
