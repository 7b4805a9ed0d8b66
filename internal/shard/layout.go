package shard

import (
	"slices"

	"github.com/gimbal/gimbal/internal/gguf"
	"github.com/gimbal/gimbal/internal/model"
)

// formatVersion is the value of the gimbal.format key.
const formatVersion = 1

// recipe says how to make one tensor of a shard from a rows x cols matrix W.
// A vector is a single column here, whatever its shape in the file.
type recipe struct {
	gguf.Info
	rows, cols int

	source   string    // the checkpoint's name for W
	constant []float32 // W itself; with neither this nor a source, W is the identity
	norm     string    // the checkpoint's name for a scale g: W becomes W diag(g)
	reads    bool      // it reads the residual stream: W becomes W Q
	writes   bool      // it writes the residual stream: W becomes Q' W
	pairRows int       // if not 0, the head size: the halves of each head's rows are interleaved

	layer int    // of a layer's matrix: its place in the stage
	role  string // and its name within the layer
}

// layout lists a stage's tensors and metadata.
type layout struct {
	model.Config
	layers model.Range
	quant  model.Quant
}

// architecture returns llama.cpp's name for the model.
func (l layout) architecture() string {
	if l.Architecture == model.Mistral {
		return model.Llama
	}
	return l.Architecture
}

func (l layout) metadata() gguf.Metadata {
	vocab := 1
	if l.layers.Entry() {
		vocab = l.Vocab
	}
	arch := l.architecture()
	return gguf.Metadata{
		"general.architecture":         arch,
		"general.file_type":            map[model.Quant]uint32{model.F32: 0, model.F16: 1, model.Q4_0: 2, model.Q8_0: 7}[l.quant],
		"general.quantization_version": uint32(2),
		"tokenizer.ggml.model":         "none",
		"gimbal.format":                uint32(formatVersion),
		"gimbal.first_layer":           uint32(l.layers.First),

		arch + ".vocab_size":                       uint32(vocab),
		arch + ".block_count":                      uint32(l.layers.Len()),
		arch + ".context_length":                   uint32(l.Context),
		arch + ".embedding_length":                 uint32(l.Width),
		arch + ".feed_forward_length":              uint32(l.FFN),
		arch + ".attention.head_count":             uint32(l.Heads),
		arch + ".attention.head_count_kv":          uint32(l.KVHeads),
		arch + ".attention.key_length":             uint32(l.HeadDim),
		arch + ".attention.value_length":           uint32(l.HeadDim),
		arch + ".attention.layer_norm_rms_epsilon": float32(l.NormEps),
		arch + ".rope.dimension_count":             uint32(l.HeadDim),
		arch + ".rope.freq_base":                   float32(l.RopeTheta),
	}
}

func (l layout) recipes() []recipe {
	recipes := append(l.embeddingAndHead(), l.unitNorm("output_norm.weight"))
	if l.RopeScaling != nil {
		recipes = append(recipes, constant("rope_freqs.weight", l.ropeDivisors()))
	}
	for i := range l.layers.Len() {
		recipes = append(recipes, l.layer(i)...)
	}
	return recipes
}

func (l layout) embeddingAndHead() []recipe {
	if !l.layers.Entry() {
		return []recipe{constant("token_embd.weight", make([]float32, l.Width))}
	}
	embedding := l.matrix("token_embd.weight", recipe{rows: l.Vocab, cols: l.Width, source: model.Embedding, reads: true})
	if !l.TiedHead {
		head := recipe{rows: l.Vocab, cols: l.Width, source: model.Head, norm: model.FinalNorm, reads: true}
		return []recipe{embedding, l.matrix("output.weight", head)}
	}
	mix := l.matrix("gimbal.head_mix.weight", recipe{rows: l.Width, cols: l.Width, norm: model.FinalNorm, reads: true, writes: true})
	if mix.Type == gguf.Q8_0 {
		mix.Type = gguf.F16
	}
	return []recipe{embedding, mix}
}

func (l layout) layer(index int) []recipe {
	from := model.LayerPrefix(l.layers.First + index)
	to := func(name string) string { return model.GGUFName(model.LayerPrefix(index) + name) }
	var recipes []recipe
	linear := func(name string, biased bool, r recipe) {
		r.source, r.layer, r.role = from+name+".weight", index, model.GGUFName(name)
		recipes = append(recipes, l.matrix(to(name+".weight"), r))
		if biased {
			bias := vector(to(name+".bias"), from+name+".bias", r.rows)
			bias.writes, bias.pairRows = r.writes, r.pairRows
			recipes = append(recipes, bias)
		}
	}
	reader := func(norm string, rows, pairRows int) recipe {
		return recipe{rows: rows, cols: l.Width, norm: from + norm + ".weight", reads: true, pairRows: pairRows}
	}
	writer := func(cols int) recipe { return recipe{rows: l.Width, cols: cols, writes: true} }
	pairRows := 0
	if !l.RopeHalves() {
		pairRows = l.HeadDim
	}

	recipes = append(recipes, l.unitNorm(to("input_layernorm.weight")))
	linear("self_attn.q_proj", l.QKVBias, reader("input_layernorm", l.Heads*l.HeadDim, pairRows))
	linear("self_attn.k_proj", l.QKVBias, reader("input_layernorm", l.KVHeads*l.HeadDim, pairRows))
	linear("self_attn.v_proj", l.QKVBias, reader("input_layernorm", l.KVHeads*l.HeadDim, 0))
	if l.QKNorm {
		for _, name := range []string{"self_attn.q_norm.weight", "self_attn.k_norm.weight"} {
			recipes = append(recipes, vector(to(name), from+name, l.HeadDim))
		}
	}
	linear("self_attn.o_proj", l.OutBias, writer(l.Heads*l.HeadDim))
	recipes = append(recipes, l.unitNorm(to("post_attention_layernorm.weight")))
	linear("mlp.gate_proj", l.MLPBias, reader("post_attention_layernorm", l.FFN, 0))
	linear("mlp.up_proj", l.MLPBias, reader("post_attention_layernorm", l.FFN, 0))
	linear("mlp.down_proj", l.MLPBias, writer(l.FFN))
	return recipes
}

// matrix names r and picks its number format.
func (l layout) matrix(name string, r recipe) recipe {
	r.Info = gguf.Info{Name: name, Type: gguf.F16, Rows: r.rows, Cols: r.cols}
	switch {
	case l.quant == model.F32:
		r.Type = gguf.F32
	case l.quant == model.F16 || r.cols%gguf.Q8BlockLen != 0:
	case l.quant == model.Q4_0 && r.role != "": // The embedding and the head suffer most from four bits.
		r.Type = gguf.Q4_0
	default:
		r.Type = gguf.Q8_0
	}
	return r
}

func vector(name, source string, n int) recipe {
	return recipe{Info: gguf.Info{Name: name, Type: gguf.F32, Rows: 1, Cols: n}, rows: n, cols: 1, source: source}
}

func constant(name string, values []float32) recipe {
	r := vector(name, "", len(values))
	r.constant = values
	return r
}

func (l layout) unitNorm(name string) recipe {
	return constant(name, slices.Repeat([]float32{1}, l.Width))
}

// ropeDivisors returns what llama.cpp must divide each unscaled frequency by.
func (l layout) ropeDivisors() []float32 {
	unscaled := l.Config
	unscaled.RopeScaling = nil
	divisors := unscaled.RopeFrequencies()
	for i, scaled := range l.RopeFrequencies() {
		divisors[i] /= scaled
	}
	return divisors
}

// destination returns where a row of W goes.
func (r recipe) destination(row int) int {
	if r.pairRows == 0 {
		return row
	}
	return model.GGUFRow(row, r.pairRows)
}
