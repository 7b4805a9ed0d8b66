package model

// DeltaNetShape is that of a model's recurrent layers. Each key head serves ValueHeads/KeyHeads neighbouring value heads,
// as in transformers. That holds in a shard too, although llama.cpp's own files deal the value heads out in turn.
type DeltaNetShape struct {
	KeyHeads   int `json:"key_heads"`
	ValueHeads int `json:"value_heads"`
	KeyDim     int `json:"key_dim"`
	ValueDim   int `json:"value_dim"`
	// Taps is how many tokens the convolution sees.
	Taps int `json:"taps"`
}

// Channels is how many values are convolved: the queries, then the keys, then the values.
func (d DeltaNetShape) Channels() int { return 2*d.KeyHeads*d.KeyDim + d.ValueHeads*d.ValueDim }

// The names of a DeltaNet's projections.
const (
	DeltaQKV    = "attn_qkv"
	DeltaGate   = "attn_gate"
	DeltaBeta   = "ssm_beta"
	DeltaAlpha  = "ssm_alpha"
	DeltaOutput = "ssm_out"
)

// The names of a DeltaNet's parameters. A head's state is multiplied by exp(rate * softplus(alpha + bias)) for each token.
const (
	DeltaConvolution = "ssm_conv1d.weight" // a row of taps for each channel, the oldest token's first
	DeltaBias        = "ssm_dt.bias"
	DeltaRate        = "ssm_a" // -exp(A_log)
	DeltaNorm        = "ssm_norm.weight"
)

func deltaNet(c Config) Sublayer {
	d := c.DeltaNet
	values := d.ValueHeads * d.ValueDim
	return Sublayer{
		Kind: DeltaNet,
		In: Site{attentionNorm, c.Width, []Projection{
			{Name: DeltaQKV, Outputs: d.Channels()}, {Name: DeltaGate, Outputs: values},
			{Name: DeltaBeta, Outputs: d.ValueHeads}, {Name: DeltaAlpha, Outputs: d.ValueHeads},
		}},
		Out: Site{"", values, []Projection{{Name: DeltaOutput, Outputs: c.Width}}},
		Parameters: []Parameter{
			{DeltaConvolution, d.Channels(), d.Taps}, {DeltaBias, d.ValueHeads, 1}, {DeltaRate, d.ValueHeads, 1}, {DeltaNorm, d.ValueDim, 1},
		},
	}
}
