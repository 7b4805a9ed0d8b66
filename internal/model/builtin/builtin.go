// Package builtin describes the model that is trained from nothing when no other is named: a small Llama over bytes.
package builtin

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/model"
)

// EndOfText is the only token that is not a byte.
const EndOfText = 256

const (
	endOfTextName = "<|endoftext|>"
	// The model learns plain text, so a chat is its turns on lines of their own, and the answer goes on from there.
	chatTemplate = `{% for message in messages %}{{ message['content'] + '\n' }}{% endfor %}`
)

type object = map[string]any

// Config returns the model's shape.
func Config() model.Config {
	return model.Config{
		Architecture: model.Llama, Width: 128, Layers: 4, Heads: 4, KVHeads: 4, HeadDim: 32, FFN: 352,
		Vocab: EndOfText + 1, Context: 128, NormEps: 1e-5, RopeTheta: 10000,
	}
}

// Write makes dir a model in Hugging Face's layout that has no weights.
func Write(dir string) error { return WriteShape(dir, Config()) }

// WriteShape is Write for a Llama of another shape. Tokens beyond EndOfText are never used.
func WriteShape(dir string, c model.Config) error {
	return Folder{Config: c, Specials: []string{endOfTextName}, ChatTemplate: chatTemplate}.Write(dir)
}

// A Folder describes a Llama whose first 256 tokens are the bytes.
type Folder struct {
	Config model.Config
	// Specials follow the bytes. The last of them ends a text.
	Specials     []string
	ChatTemplate string
}

// Write stores all but the weights.
func (f Folder) Write(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	last := len(f.Specials) - 1
	for name, content := range map[string]object{
		"config.json":            configJSON(f.Config, EndOfText+last),
		"generation_config.json": {"eos_token_id": EndOfText + last},
		"tokenizer.json":         tokenizerJSON(f.Specials),
		"tokenizer_config.json":  {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": f.Specials[last], "chat_template": f.ChatTemplate},
	} {
		data, err := json.MarshalIndent(content, "", " ")
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func configJSON(c model.Config, end int) object {
	config := object{
		"model_type": c.Architecture, "architectures": []string{"LlamaForCausalLM"},
		"hidden_size": c.Width, "num_hidden_layers": c.Layers, "intermediate_size": c.FFN,
		"num_attention_heads": c.Heads, "num_key_value_heads": c.KVHeads,
		"vocab_size": c.Vocab, "max_position_embeddings": c.Context,
		"rms_norm_eps": c.NormEps, "rope_theta": c.RopeTheta, "tie_word_embeddings": c.TiedHead,
		"bos_token_id": nil, "eos_token_id": end,
	}
	if c.Heads*c.HeadDim != c.Width {
		config["head_dim"] = c.HeadDim
	}
	return config
}
