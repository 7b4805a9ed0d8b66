package model

// A Layer describes a transformer layer as its sublayers, in order. The checkpoint readers, the shard format, both
// engines, adapters and calibration all follow this description.
type Layer []Sublayer

// A Sublayer adds Out(f(In(norm(x)))) to the residual stream x. Its Kind says what f is.
type Sublayer struct {
	Kind    Kind
	In, Out Site
}

// A Kind is what a sublayer computes between its two sites. Each engine implements every kind.
type Kind int

const (
	// Attention takes queries, keys and values. It is causal, with grouped queries and RoPE.
	Attention Kind = iota
	// SwiGLU takes gate and up, and gives silu(gate) * up.
	SwiGLU
)

// A Site is a group of matrices that multiply the same input. Either they read the stream, through a norm, or they write it.
type Site struct {
	// Norm names the RMSNorm through which the site reads the stream. It is empty if the site writes the stream.
	Norm        string
	Inputs      int
	Projections []Projection
}

// Reads reports whether the site's input is the normalised stream. Otherwise its output is added to the stream.
func (s Site) Reads() bool { return s.Norm != "" }

// Outputs counts the rows of all the site's matrices.
func (s Site) Outputs() (rows int) {
	for _, p := range s.Projections {
		rows += p.Outputs
	}
	return rows
}

// A Projection is one matrix of a site.
type Projection struct {
	Name    string
	Outputs int
	Bias    bool
	// HeadNorm names an RMSNorm on each head of the output, if there is one.
	HeadNorm string
	// Rotary is set if RoPE then turns each head.
	Rotary bool
}

// The names of a layer's projections. Like all names of tensors in Gimbal, they are llama.cpp's.
const (
	Query  = "attn_q"
	Key    = "attn_k"
	Value  = "attn_v"
	Output = "attn_output"
	Gate   = "ffn_gate"
	Up     = "ffn_up"
	Down   = "ffn_down"
)

// The names of a layer's norms.
const (
	attentionNorm   = "attn_norm"
	queryNorm       = "attn_q_norm"
	keyNorm         = "attn_k_norm"
	feedForwardNorm = "ffn_norm"
)

func attention(c Config) Sublayer {
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	query := Projection{Name: Query, Outputs: queries, Bias: c.QKVBias, Rotary: true}
	key := Projection{Name: Key, Outputs: keys, Bias: c.QKVBias, Rotary: true}
	if c.QKNorm {
		query.HeadNorm, key.HeadNorm = queryNorm, keyNorm
	}
	return Sublayer{
		Kind: Attention,
		In:   Site{attentionNorm, c.Width, []Projection{query, key, {Name: Value, Outputs: keys, Bias: c.QKVBias}}},
		Out:  Site{"", queries, []Projection{{Name: Output, Outputs: c.Width, Bias: c.OutBias}}},
	}
}

func swiGLU(c Config) Sublayer {
	return Sublayer{
		Kind: SwiGLU,
		In:   Site{feedForwardNorm, c.Width, []Projection{{Name: Gate, Outputs: c.FFN, Bias: c.MLPBias}, {Name: Up, Outputs: c.FFN, Bias: c.MLPBias}}},
		Out:  Site{"", c.FFN, []Projection{{Name: Down, Outputs: c.Width, Bias: c.MLPBias}}},
	}
}

// Layer describes each of the model's layers.
func (c Config) Layer() (layer Layer) {
	for _, describe := range c.family().sublayers {
		layer = append(layer, describe(c))
	}
	return layer
}

// Sites lists each sublayer's In and then its Out. A site's number is its index here.
func (l Layer) Sites() (sites []Site) {
	for _, s := range l {
		sites = append(sites, s.In, s.Out)
	}
	return sites
}
