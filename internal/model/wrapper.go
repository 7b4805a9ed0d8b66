package model

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// wrappers are the model_types that put vision in front of a text model, and leave it as it is for text.
// Each has the text model's type, for a config.json that does not say.
var wrappers = map[string]string{
	"llava": Llama, "llava_next": Llama, "llava_onevision": Qwen2, "idefics3": Llama, "smolvlm": Llama, "internvl": Qwen2, "mistral3": Mistral,
	"qwen2_vl": Qwen2, "qwen2_5_vl": Qwen2, "qwen3_vl": Qwen3, Qwen35: Qwen35, Qwen35MoE: Qwen35MoE,
}

// aliases are other model_types for a family.
var aliases = map[string]string{
	"ministral": Mistral, "qwen2_vl": Qwen2, "qwen2_vl_text": Qwen2, "qwen2_5_vl": Qwen2, "qwen2_5_vl_text": Qwen2,
	"qwen3_vl_text": Qwen3, "qwen3_5_text": Qwen35, "qwen3_5_moe_text": Qwen35MoE,
}

// hfOuter is what config.json says outside its text model's settings.
type hfOuter struct {
	ModelType     string          `json:"model_type"`
	Architectures []string        `json:"architectures"`
	Text          json.RawMessage `json:"text_config"`
	Tied          bool            `json:"tie_word_embeddings"`
	Quantisation  any             `json:"quantization_config"`
}

// unwrap returns the text model's family and settings. In a plain config.json, or Qwen2-VL's first, the settings are data itself.
func (o hfOuter) unwrap(data []byte) (family string, settings []byte, err error) {
	family, wraps := wrappers[o.ModelType]
	if !wraps || len(o.Text) == 0 || string(o.Text) == "null" {
		return cmp.Or(aliases[o.ModelType], o.ModelType), data, nil
	}
	var text hfOuter
	err = decodeJSON(o.Text, &text)
	return cmp.Or(aliases[text.ModelType], text.ModelType, family), o.Text, err
}

// generates reports whether a class of transformers is this model_type's text generator.
func (o hfOuter) generates(class string) bool {
	plain := strings.NewReplacer("_text", "", "_", "")
	name, task, _ := strings.Cut(class, "For")
	if wrappers[o.ModelType] != "" && task == "ConditionalGeneration" {
		return true
	}
	return task == "CausalLM" && (strings.EqualFold(plain.Replace(name), plain.Replace(o.ModelType)) || strings.EqualFold(name, aliases[o.ModelType]))
}

// isUnused reports whether a tensor is for vision, or for a head that predicts several tokens, or is RoPE's frequencies, which older checkpoints store.
func isUnused(name string) bool {
	module, _, _ := strings.Cut(strings.TrimPrefix(name, "model."), ".")
	return strings.HasSuffix(name, "rotary_emb.inv_freq") ||
		slices.Contains([]string{"visual", "vision_tower", "vision_model", "multi_modal_projector", "connector", "image_newline", "mtp"}, module)
}

// keepText leaves only the text model's tensors, under the names that they would have alone.
func keepText(tensors map[string]stored) {
	maps.DeleteFunc(tensors, func(name string, _ stored) bool { return isUnused(name) })
	naming{older: []string{
		"language_model.model.", "model.", "language_model.lm_head.", "lm_head.", "model.language_model.", "model.", "model.text_model.", "model.",
	}}.modernise(tensors)
}
