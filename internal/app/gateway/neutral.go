package gateway

import (
	"maps"
	"slices"
	"strings"
)

// lacking has the options of vLLM and llama.cpp that Gimbal does not apply, with the values at which they do nothing.
var lacking = map[string][]any{
	"mirostat": {0.0}, "mirostat_mode": {0.0}, "dry_multiplier": {0.0}, "xtc_probability": {0.0}, "dynatemp_range": {0.0}, "tfs_z": {1.0}, "tfs": {1.0},
	"top_a": {0.0}, "top_n_sigma": {-1.0, 0.0}, "adaptive_target": {-1.0}, "min_keep": {0.0, 1.0}, "no_repeat_ngram_size": {0.0}, "epsilon_cutoff": {0.0}, "eta_cutoff": {0.0},
	"use_beam_search": {false}, "num_beams": {1.0}, "length_penalty": {1.0}, "early_stopping": {false}, "do_sample": {true}, "guidance_scale": {1.0},
	"n_probs": {0.0}, "n_indent": {0.0}, "t_max_predict_ms": {-1.0, 0.0}, "post_sampling_probs": {false}, "return_tokens": {false}, "return_token_ids": {false},
	"return_tokens_as_token_ids": {false}, "prompt_logprobs": nil, "truncate_prompt_tokens": nil,
	"grammar": {""}, "guided_grammar": {""}, "guided_regex": {""}, "bad_words": {[]any{}}, "allowed_token_ids": nil, "logits_processors": {[]any{}},
	"lora": {[]any{}}, "documents": {[]any{}}, "chat_template": nil, "reasoning_format": {"auto", "deepseek", "parsed"}, "include_reasoning": {true},
	"grammar_lazy": {false}, "grammar_triggers": {[]any{}}, "preserved_tokens": {[]any{}}, "response_fields": {[]any{}}, "n_cmpl": {1.0},
	"t_max_prompt_ms": {-1.0, 0.0}, "reasoning_budget_message": {""}, "reasoning_control": {false},
}

// These label a request, tune another server's own workings, or count only beside one of the above.
var harmless = strings.Fields(`safety_identifier metadata service_tier prompt_cache_retention prompt_cache_options verbosity request_id priority
	cache_prompt id_slot n_keep n_discard n_cache_reuse timings_per_token return_progress backend_sampling samplers guided_decoding_backend
	skip_special_tokens spaces_between_special_tokens sse_ping_interval verbose
	mirostat_tau mirostat_eta dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers xtc_threshold dynatemp_exponent adaptive_decay`)

func takeNeutral(f *fields) {
	f.ignore(harmless...)
	for _, name := range slices.Sorted(maps.Keys(lacking)) {
		f.refuse(name, "this server cannot apply it; remove it", lacking[name]...)
	}
}
