package model

// A Layer describes a transformer layer as its sublayers, in order. The checkpoint readers, the shard format, both
// engines, adapters and calibration all follow this description.
type Layer []Sublayer

// A Sublayer adds Out(f(In(norm(x)))) to the residual stream x. Its Kind says what f is.
type Sublayer struct {
	Kind    Kind
	In, Out Site
	// Window, unless 0, is how many tokens attention sees, the token itself included.
	Window int
	// NoRope is set if attention leaves its queries and keys unturned.
	NoRope bool
	// Parameters are the small tensors that f has.
	Parameters []Parameter
	// Routed is set in a Mixture.
	Routed *Routed
}

// A Parameter is a tensor that never meets the stream, so no basis changes it. It stays in f32.
type Parameter struct {
	Name       string
	Rows, Cols int
}

// A Kind is what a sublayer computes between its two sites. Each engine implements every kind.
type Kind int

const (
	// Attention takes queries, keys and values. It is causal, with grouped queries and RoPE. With Config.GatedAttention,
	// each head of the queries is followed by as many gates, whose sigmoids multiply that head's result.
	Attention Kind = iota
	// SwiGLU takes gate and up, and gives silu(gate) * up.
	SwiGLU
	// DeltaNet is the gated delta rule, which has a state of fixed size in place of a cache. It takes queries, keys and values as one
	// projection, then a gate, and then beta and alpha for each head.
	DeltaNet
	// Mixture adds, for each token, the SwiGLUs of the few experts that a router chooses and weighs: see Routed and Experts.
	// Its own sites are those of the shared expert, and have no projections if there is none.
	Mixture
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
	// Rotary is set if its heads are laid out for RoPE.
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

// Sinks names attention's parameter, if it has one: for each head, a score that joins the softmax and has no value.
const Sinks = "attn_sinks.weight"

// mixer is the sublayer through which a layer's tokens meet.
func mixer(c Config, layer int) Sublayer {
	if c.Recurrent.Has(layer) {
		return deltaNet(c)
	}
	return attention(c, layer)
}

func attention(c Config, layer int) Sublayer {
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	query := Projection{Name: Query, Outputs: queries, Bias: c.QKVBias, Rotary: true}
	key := Projection{Name: Key, Outputs: keys, Bias: c.QKVBias, Rotary: true}
	if c.QKNorm {
		query.HeadNorm, key.HeadNorm = queryNorm, keyNorm
	}
	if c.GatedAttention {
		query.Outputs *= 2
	}
	s := Sublayer{
		Kind:   Attention,
		NoRope: c.NoRope.Has(layer),
		In:     Site{attentionNorm, c.Width, []Projection{query, key, {Name: Value, Outputs: keys, Bias: c.QKVBias}}},
		Out:    Site{"", queries, []Projection{{Name: Output, Outputs: c.Width, Bias: c.OutBias}}},
	}
	if c.Sliding.Has(layer) {
		s.Window = c.Window
	}
	if c.Sinks {
		s.Parameters = []Parameter{{Sinks, c.Heads, 1}}
	}
	return s
}

func swiGLU(c Config, _ int) Sublayer {
	return Sublayer{
		Kind: SwiGLU,
		In:   Site{feedForwardNorm, c.Width, []Projection{{Name: Gate, Outputs: c.FFN, Bias: c.MLPBias}, {Name: Up, Outputs: c.FFN, Bias: c.MLPBias}}},
		Out:  Site{"", c.FFN, []Projection{{Name: Down, Outputs: c.Width, Bias: c.MLPBias}}},
	}
}

// Layer describes the layer at an index in the whole model. All of a model's layers have the same number of sublayers.
func (c Config) Layer(index int) (layer Layer) {
	for _, describe := range c.family().sublayers {
		layer = append(layer, describe(c, index))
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

// Sites lists those of a run of layers, layer by layer.
func (c Config) Sites(layers Range) (sites []Site) {
	for index := layers.First; index < layers.End; index++ {
		sites = append(sites, c.Layer(index).Sites()...)
	}
	return sites
}
