package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
)

// The kinds in tokenizer.ggml.token_type.
const (
	normalToken = 1 + iota
	unknownToken
	controlToken
	userToken
	unusedToken
)

const (
	ggml          = "tokenizer.ggml."
	spaceMark     = "▁"
	maxPieceBytes = 512 // trying every cut of a piece is quadratic; SentencePiece's have at most 16 characters by default
)

type object = map[string]any

// A vocabulary is a GGUF file's tokenizer, on its way to being a tokenizer.json.
type vocabulary struct {
	settings *gguf.Settings
	tokens   []string
	kinds    []int
	ids      map[string]int
	file     object // tokenizer.json
	model    object // a part of file
	addsBOS  bool   // unless the file says otherwise
	defaults map[string]int
}

func readGGUF(path string) (Assets, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return Assets{}, err
	}
	defer func() { _ = file.Close() }()
	a, err := ggufAssets(file.Settings)
	if err = cmp.Or(file.Settings.Err, err); err != nil {
		return Assets{}, fmt.Errorf("%s: %w", path, err)
	}
	return a, nil
}

func ggufAssets(s *gguf.Settings) (_ Assets, err error) {
	v := &vocabulary{settings: s, ids: map[string]int{}}
	v.model = object{"type": "BPE", "vocab": v.ids}
	v.file = object{"version": "1.0", "model": v.model}
	kind := gguf.Need[string](s, ggml+"model")
	describe, known := map[string]func() error{"gpt2": v.describeByteLevel, "llama": v.describeSentencePiece}[kind]
	if !known {
		return Assets{}, fmt.Errorf("the tokenizer %.40q is not supported: choose a model whose tokenizer is gpt2 or llama", kind)
	}
	if err := v.readTokens(); err != nil {
		return Assets{}, err
	}
	if err := describe(); err != nil {
		return Assets{}, err
	}
	a := Assets{
		Version: assetsVersion, SpecialTokens: map[string]string{}, Stops: v.stops(),
		ChatTemplate: gguf.Get(s, "tokenizer.chat_template", ""), ToolTemplate: gguf.Get(s, "tokenizer.chat_template.tool_use", ""),
	}
	for variable, role := range map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"} {
		if id, ok := v.role(role); ok {
			a.SpecialTokens[variable] = v.tokens[id]
		}
	}
	a.readGGUFSampling(s)
	v.describeWrapping()
	a.Tokenizer, err = json.Marshal(v.file)
	return a, err
}

func (v *vocabulary) readTokens() error {
	v.tokens, v.kinds = gguf.Need[[]string](v.settings, ggml+"tokens"), gguf.Need[[]int](v.settings, ggml+"token_type")
	if len(v.kinds) != len(v.tokens) {
		return errors.New("the lists of tokens and of their types differ in length: convert the model again")
	}
	added := []tokenizer.AddedToken{}
	for id, token := range v.tokens {
		kind := v.kinds[id]
		if _, seen := v.ids[token]; seen || kind == unusedToken {
			continue
		}
		if v.ids[token] = id; kind == unknownToken || kind == controlToken || kind == userToken {
			added = append(added, tokenizer.AddedToken{ID: int32(id), Content: token, Special: kind != userToken, RStrip: v.stripsAfter(token)})
		}
	}
	v.file["added_tokens"] = added
	return nil
}

// stripsAfter knows which of Phi-3's added tokens swallow the space after them, as llama.cpp does, since GGUF loses that.
func (v *vocabulary) stripsAfter(token string) bool {
	return gguf.Get(v.settings, "general.architecture", "") == "phi3" && !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, token)
}

// role returns the token that has a role, such as "bos".
func (v *vocabulary) role(name string) (int, bool) {
	id, ok := v.defaults[name]
	if !ok {
		id = -1
	}
	id = gguf.Get(v.settings, ggml+name+"_token_id", id)
	return id, id >= 0 && id < len(v.tokens)
}

// stops knows some by name, as llama.cpp does, since GGUF loses generation_config.json's list.
func (v *vocabulary) stops() []int32 {
	stops := []int32{}
	for _, role := range []string{"eos", "eot", "eom"} {
		if id, ok := v.role(role); ok {
			stops = append(stops, int32(id))
		}
	}
	for _, token := range []string{"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"} {
		if id, ok := v.ids[token]; ok && v.kinds[id] != normalToken {
			stops = append(stops, int32(id))
		}
	}
	return stops
}

// describeWrapping adds the tokens that go round raw text.
func (v *vocabulary) describeWrapping() {
	specials := object{}
	side := func(role string, byDefault bool) []object {
		id, ok := v.role(role)
		if !ok || !gguf.Get(v.settings, ggml+"add_"+role+"_token", byDefault) {
			return nil
		}
		specials[role] = object{"ids": []int{id}}
		return []object{{"SpecialToken": object{"id": role}}}
	}
	single := slices.Concat(side("bos", v.addsBOS), []object{{"Sequence": object{"id": "A"}}}, side("eos", false))
	v.file["post_processor"] = object{"type": "TemplateProcessing", "single": single, "special_tokens": specials}
}

// The patterns in each family's tokenizer.json, which GGUF only names.
const (
	wordsPattern    = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|`
	restPattern     = `| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	llama3Pattern   = wordsPattern + `\p{N}{1,3}` + restPattern
	qwenPattern     = wordsPattern + `\p{N}` + restPattern
	capital, little = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	tekkenPattern   = `[^\r\n\p{L}\p{N}]?` + capital + `*` + little + `+|[^\r\n\p{L}\p{N}]?` + capital + `+` + little +
		`*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	contraction   = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	qwen35Pattern = contraction + `|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	gpt4oPattern  = `[^\r\n\p{L}\p{N}]?` + capital + `*` + little + `+` + contraction + `?|[^\r\n\p{L}\p{N}]?` + capital + `+` + little +
		`*` + contraction + `?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

func (v *vocabulary) describeByteLevel() error {
	bytes := func(gpt2Words bool) object {
		return object{"type": "ByteLevel", "add_prefix_space": false, "use_regex": gpt2Words}
	}
	split := func(pattern string) []object {
		return []object{{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated"}, bytes(false)}
	}
	var steps []object
	switch pre := gguf.Need[string](v.settings, ggml+"pre"); pre {
	case "llama-bpe", "llama3", "llama-v3":
		steps, v.addsBOS, v.model["ignore_merges"] = split(llama3Pattern), true, true
	case "tekken":
		steps, v.addsBOS, v.model["ignore_merges"] = split(tekkenPattern), true, true
	case "qwen2", "deepseek-r1-qwen":
		steps, v.file["normalizer"] = split(qwenPattern), object{"type": "NFC"}
	case "qwen35":
		steps, v.file["normalizer"] = split(qwen35Pattern), object{"type": "NFC"}
	case "smaug-bpe": // SmolLM3's: Llama 3's, without a first token
		steps, v.model["ignore_merges"] = split(llama3Pattern), true
	case "gpt-4o":
		steps = split(gpt4oPattern)
	case "smollm", "refact":
		steps = []object{{"type": "Digits", "individual_digits": true}, bytes(true)}
	case "gpt-2":
		steps = []object{bytes(true)}
	default:
		return fmt.Errorf("the pre-tokenizer %.40q is not supported: give the model's Hugging Face name or folder, whose tokenizer.json describes it", pre)
	}
	v.file["pre_tokenizer"], v.file["decoder"] = object{"type": "Sequence", "pretokenizers": steps}, bytes(false)
	v.model["merges"] = gguf.Need[[]string](v.settings, ggml+"merges")
	return nil
}

// describeSentencePiece follows transformers' LlamaTokenizer with legacy set, a flag that GGUF loses.
// It puts one space after a special token whether or not the template wrote one, which suits both Llama 2 and Mistral.
func (v *vocabulary) describeSentencePiece() (err error) {
	v.addsBOS, v.defaults = true, map[string]int{"unknown": 0, "bos": 1, "eos": 2}
	scheme, decoders := "never", []object{
		{"type": "Replace", "pattern": object{"String": spaceMark}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
	}
	if gguf.Get(v.settings, ggml+"add_space_prefix", true) {
		scheme, decoders = "always", append(decoders, object{"type": "Strip", "content": " ", "start": 1})
	}
	v.file["pre_tokenizer"] = object{"type": "Metaspace", "replacement": spaceMark, "prepend_scheme": scheme, "split": false}
	v.file["decoder"] = object{"type": "Sequence", "decoders": decoders}
	if id, ok := v.role("unknown"); ok {
		v.model["unk_token"] = v.tokens[id]
	}
	v.model["byte_fallback"], v.model["fuse_unk"] = true, true
	v.model["merges"], err = v.mergesFromScores(gguf.Need[[]float64](v.settings, ggml+"scores"))
	return err
}

// mergesFromScores lists every way to make a piece from two others, in the order that transformers gives them.
func (v *vocabulary) mergesFromScores(scores []float64) ([][2]string, error) {
	if len(scores) != len(v.tokens) {
		return nil, errors.New("the lists of tokens and of their scores differ in length: convert the model again")
	}
	isPiece := func(token string) bool {
		id, ok := v.ids[token]
		return ok && v.kinds[id] == normalToken
	}
	merges, scored := [][2]string{}, false
	scoreOf := func(merge [2]string) float64 { return scores[v.ids[merge[0]+merge[1]]] }
	for id, token := range v.tokens {
		if len(token) > maxPieceBytes {
			return nil, fmt.Errorf("token %d is over the limit of %d bytes: choose another model", id, maxPieceBytes)
		}
		for cut := range token {
			if v.kinds[id] == normalToken && isPiece(token[:cut]) && isPiece(token[cut:]) {
				merges = append(merges, [2]string{token[:cut], token[cut:]})
				scored = scored || scores[id] != scoreOf(merges[0])
			}
		}
	}
	// A file made without tokenizer.model has one score for all. Its ids are then the best guide to the order.
	if scored {
		length := utf8.RuneCountInString
		slices.SortStableFunc(merges, func(a, b [2]string) int {
			return cmp.Or(cmp.Compare(scoreOf(b), scoreOf(a)), length(b[0])-length(a[0]), length(b[1])-length(a[1]))
		})
	}
	return merges, nil
}
