package model

import "strings"

var ggufNames = strings.NewReplacer(
	"model.embed_tokens", "token_embd", "model.norm", "output_norm", "lm_head", "output", "model.layers", "blk",
	"input_layernorm", "attn_norm", "post_attention_layernorm", "ffn_norm",
	"self_attn.q_proj", "attn_q", "self_attn.k_proj", "attn_k", "self_attn.v_proj", "attn_v", "self_attn.o_proj", "attn_output",
	"self_attn.q_norm", "attn_q_norm", "self_attn.k_norm", "attn_k_norm",
	"mlp.gate_proj", "ffn_gate", "mlp.up_proj", "ffn_up", "mlp.down_proj", "ffn_down",
)

// GGUFName turns transformers' name for a weight, or a part of that name, into llama.cpp's.
func GGUFName(name string) string { return ggufNames.Replace(name) }

// GGUFRow returns where llama.cpp keeps a row of a llama model's query or key matrix.
// transformers' RoPE pairs row i of a head with row i + headDim/2, whereas llama.cpp's pairs neighbours.
func GGUFRow(row, headDim int) int {
	within, half := row%headDim, headDim/2
	return row - within + 2*(within%half) + within/half
}
