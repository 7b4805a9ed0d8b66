package text

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// What each library takes for a setting that a file leaves out.
const (
	transformersTopK = 50
	llamaCppWindow   = 64
)

// unappliedSettings change which token is drawn, and Gimbal lacks them. Each maps to the value that does nothing.
var unappliedSettings = map[string]any{
	"typical_p": 1.0, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0, "top_h": nil, "num_beams": 1.0, "penalty_alpha": 0.0, "dola_layers": nil,
	"no_repeat_ngram_size": 0.0, "encoder_no_repeat_ngram_size": 0.0, "encoder_repetition_penalty": 1.0, "guidance_scale": 1.0,
	"min_length": 0.0, "min_new_tokens": 0.0, "exponential_decay_length_penalty": nil, "stop_strings": nil, "watermarking_config": nil,
	"bad_words_ids": nil, "sequence_bias": nil, "suppress_tokens": nil, "begin_suppress_tokens": nil, "forced_bos_token_id": nil, "forced_eos_token_id": nil,
	"mirostat": 0.0, "xtc_probability": 0.0,
}

// readSampling follows transformers' generate, which reads config.json if there is no generation_config.json.
func (a *Assets) readSampling(dir string) error {
	var settings map[string]any
	for _, name := range []string{"generation_config.json", "config.json"} {
		if settings != nil {
			break
		}
		if err := readOptionalJSON(dir, name, &settings); err != nil {
			return err
		}
	}
	maps.DeleteFunc(settings, func(_ string, value any) bool { return value == nil })
	if found := a.takeSampling(settings); !found && settings["do_sample"] == nil {
		return nil
	}
	if settings["top_k"] == nil {
		a.Sampling.TopK = cmp.Or(a.Sampling.TopK, transformersTopK)
	}
	if settings["do_sample"] != true {
		a.Sampling.Temperature = new(0.0)
	} else if a.Sampling.Temperature == nil {
		a.Sampling.Temperature = new(1.0)
	}
	return nil
}

// readGGUFSampling has no do_sample to follow, since llama.cpp's converter drops it.
func (a *Assets) readGGUFSampling(s *gguf.Settings) {
	settings := map[string]any{}
	for key, name := range map[string]string{
		"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p", "penalty_repeat": "repetition_penalty",
		"penalty_last_n": "penalty_last_n", "mirostat": "mirostat", "xtc_probability": "xtc_probability", "sequence": "sequence",
	} {
		if value := gguf.Get[any](s, "general.sampling."+key, nil); value != nil {
			if whole, ok := value.(int); ok {
				value = float64(whole)
			}
			settings[name] = value
		}
	}
	if settings["sequence"] != nil { // the order of llama.cpp's samplers
		a.Unapplied = append(a.Unapplied, "sequence")
	}
	a.takeSampling(settings)
	window, given := settings["penalty_last_n"].(float64)
	switch penalties := &a.Sampling.Penalties; {
	case penalties.Repetition == 0 || window < 0: // -1 is the whole context
	case !given:
		penalties.Window = llamaCppWindow
	case window == 0:
		penalties.Repetition = 0
	default:
		penalties.Window = int(min(window, math.MaxInt32))
	}
}

// takeSampling reports whether it found any setting. One that cannot be applied does not keep the model from loading.
func (a *Assets) takeSampling(settings map[string]any) (found bool) {
	number := func(name string, low, high float64) (float64, bool) {
		value, ok := settings[name].(float64)
		if ok = ok && value >= low && value <= high; !ok {
			if settings[name] != nil {
				a.Unapplied = append(a.Unapplied, name)
			}
			return 0, false
		}
		found = true
		return value, true
	}
	d := &a.Sampling
	if temperature, ok := number("temperature", 0, math.MaxFloat32); ok {
		d.Temperature = &temperature
	}
	topK, _ := number("top_k", -1, math.MaxInt32) // vLLM's -1 keeps all
	d.TopK = max(int(topK), 0)
	topP, ok := number("top_p", 0, 1)
	if d.TopP = topP; ok && topP == 0 {
		d.TopK = 1 // To the sampler, 0 means no limit.
	}
	d.MinP, _ = number("min_p", 0, 1)
	if repetition, _ := number("repetition_penalty", 1.0/model.MaxRepetition, model.MaxRepetition); repetition != 1 {
		d.Penalties.Repetition = repetition
	}
	d.Penalties.Presence, _ = number("presence_penalty", -model.MaxPenalty, model.MaxPenalty)
	d.Penalties.Frequency, _ = number("frequency_penalty", -model.MaxPenalty, model.MaxPenalty)
	for name, idle := range unappliedSettings {
		value := settings[name]
		if list, isList := value.([]any); value != nil && value != idle && (!isList || len(list) > 0) {
			a.Unapplied = append(a.Unapplied, name)
		}
	}
	slices.Sort(a.Unapplied)
	return found
}
