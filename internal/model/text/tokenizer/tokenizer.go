// Package tokenizer runs the BPE tokenizers that Hugging Face describes in
// tokenizer.json, both byte-level and SentencePiece-style. It refuses by name
// any part that it does not implement.
package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const (
	// MaxFileBytes bounds tokenizer.json. Llama 3's has 17 MB.
	MaxFileBytes = 64 << 20
	// maxTextBytes bounds one text, at about two million tokens.
	maxTextBytes = 8 << 20
	// maxID bounds token ids.
	maxID = 1<<21 - 1

	maxSteps    = 16 // in one normaliser, pre-tokenizer, post-processor or decoder
	baseTime    = 5 * time.Second
	baseBytes   = 64 << 10
	maxGrowth   = 32 // NFKC can make a text 11 times longer, and ByteLevel twice that
	timePerByte = 10 * time.Microsecond
)

var (
	errSlow  = errors.New("the model's tokenizer takes too long on this text: shorten the text, or tell the model's publisher")
	errGrown = errors.New("the model's tokenizer makes this text far too long: shorten the text, or tell the model's publisher")
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	patience time.Duration // for the shortest text

	verbatim, normalized addedSet // added tokens, matched before and after normalising
	normalizers          []normalizer
	splitters            []splitter
	model                *bpe
	prefix, suffix       []int32
	added                map[string]int32
	special              map[int32]bool
	pieces               []string              // each id's bytes
	edits                []func(string) string // the decoder's steps
	stripsSpace          bool
}

// component holds the fields of every kind of step that tokenizer.json can name.
type component struct {
	Type          string      `json:"type"`
	Normalizers   []component `json:"normalizers"`
	PreTokenizers []component `json:"pretokenizers"`
	Processors    []component `json:"processors"`
	Decoders      []component `json:"decoders"`

	Pattern          patternSpec `json:"pattern"`
	Content          string      `json:"content"`
	Prepend          string      `json:"prepend"`
	Behavior         string      `json:"behavior"`
	Invert           bool        `json:"invert"`
	IndividualDigits bool        `json:"individual_digits"`
	AddPrefixSpace   *bool       `json:"add_prefix_space"`
	UseRegex         *bool       `json:"use_regex"`
	Replacement      string      `json:"replacement"`
	PrependScheme    string      `json:"prepend_scheme"`
	Split            *bool       `json:"split"`
	Start            int         `json:"start"`
	Stop             int         `json:"stop"`

	Single []struct {
		SpecialToken, Sequence *struct{ ID string }
	} `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
}

// steps flattens nested sequences.
func (c *component) steps() (flat []component) {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []component{*c}
	}
	for _, list := range [][]component{c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders} {
		for i := range list {
			flat = append(flat, list[i].steps()...)
		}
	}
	return flat
}

func unsupported(kind, name string) error {
	return fmt.Errorf("%s %.60q is not supported: choose a model with a byte-level or SentencePiece-style BPE tokenizer", kind, name)
}

func trueByDefault(flag *bool) bool { return flag == nil || *flag }

// Parse reads tokenizer.json. Extra holds the tokens that only tokenizer_config.json
// declares; one with a negative id takes the vocabulary's, or is dropped.
func Parse(data []byte, extra []AddedToken) (*Tokenizer, error) { return parse(data, extra, baseTime) }

func parse(data []byte, extra []AddedToken, patience time.Duration) (*Tokenizer, error) {
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("it is over the limit of %d MiB", MaxFileBytes>>20)
	}
	var file struct {
		AddedTokens   []AddedToken `json:"added_tokens"`
		Normalizer    *component   `json:"normalizer"`
		PreTokenizer  *component   `json:"pre_tokenizer"`
		PostProcessor *component   `json:"post_processor"`
		Decoder       *component   `json:"decoder"`
		Model         modelSpec    `json:"model"`
	}
	err := json.Unmarshal(data, &file)
	// Other models lay their vocabulary out differently, so their name says more than err.
	if kind := file.Model.Type; kind != "" && kind != "BPE" {
		return nil, unsupported("the model", kind)
	}
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{patience: patience}
	if t.model, err = newBPE(file.Model); err != nil {
		return nil, err
	}
	for _, part := range []struct {
		spec *component
		load func([]component) error
	}{
		{file.Normalizer, t.loadNormalizers},
		{file.PreTokenizer, t.loadSplitters},
		{file.PostProcessor, t.loadPostProcessors},
		{file.Decoder, t.loadDecoder},
	} {
		steps := part.spec.steps()
		if len(steps) > maxSteps {
			return nil, fmt.Errorf("a sequence has %d steps, over the limit of %d", len(steps), maxSteps)
		}
		if err := part.load(steps); err != nil {
			return nil, err
		}
	}
	if err := t.loadAdded(append(file.AddedTokens, extra...)); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tokenizer) loadPostProcessors(steps []component) error {
	for _, step := range steps {
		if step.Type == "ByteLevel" { // it only trims offsets
			continue
		}
		if step.Type != "TemplateProcessing" {
			return unsupported("the post-processor", step.Type)
		}
		var prefix []int32
		side, texts := &prefix, 0
		for _, item := range step.Single {
			if item.SpecialToken == nil {
				side, texts = &t.suffix, texts+1
				continue
			}
			ids := step.SpecialTokens[item.SpecialToken.ID].IDs
			if len(ids) == 0 || len(*side)+len(ids) > maxSteps {
				return fmt.Errorf("the post-processor's token %.60q has no ids, or too many", item.SpecialToken.ID)
			}
			for _, id := range ids {
				if err := checkID(id); err != nil {
					return err
				}
			}
			*side = append(*side, ids...)
		}
		if texts != 1 {
			return errors.New("the post-processor must place the text exactly once")
		}
		t.prefix = append(prefix, t.prefix...)
	}
	return nil
}

func checkID(id int32) error {
	if id < 0 || id > maxID {
		return fmt.Errorf("token id %d is outside 0 to %d", id, maxID)
	}
	return nil
}

// ID looks a whole token up.
func (t *Tokenizer) ID(token string) (int32, bool) {
	if id, ok := t.added[token]; ok {
		return id, true
	}
	id, ok := t.model.vocab[token]
	return id, ok
}

// Encode tokenizes text in which every marker counts. With wrap, it adds the post-processor's tokens, such as BOS.
func (t *Tokenizer) Encode(text string, wrap bool) ([]int32, error) {
	ids, err := t.EncodeMixed(origin.Own(text))
	if wrap && err == nil {
		ids = slices.Concat(t.prefix, ids, t.suffix)
	}
	return ids, err
}

// Prefix returns what the post-processor puts before a text: BOS, or nothing.
func (t *Tokenizer) Prefix() []int32 { return slices.Clone(t.prefix) }

// EncodeMixed tokenizes text, and spells out as words any marker of which a caller gave a part.
func (t *Tokenizer) EncodeMixed(mixed origin.Text) ([]int32, error) {
	text := mixed.String()
	if len(text) > maxTextBytes {
		return nil, fmt.Errorf("the text has %d bytes, over the limit of %d MiB: shorten it", len(text), maxTextBytes>>20)
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not valid UTF-8: save it as UTF-8 and try again")
	}
	e := encoding{Tokenizer: t, ids: []int32{}, limit: t.newAllowance(len(text))}
	if err := e.aroundAdded(&t.verbatim, mixed, true, e.rawText); err != nil {
		return nil, err
	}
	return e.ids, nil
}

// encoding is the state of one Encode.
type encoding struct {
	*Tokenizer
	ids    []int32
	limit  *allowance
	grown  int
	merger merger
}

func (e *encoding) rawText(text origin.Text, first bool) error {
	text, err := e.normalize(text, e.limit)
	if err != nil {
		return err
	}
	return e.aroundAdded(&e.normalized, text, first, e.normalText)
}

func (e *encoding) normalText(text origin.Text, first bool) error {
	return e.split(text.String(), first, e.splitters)
}

// split passes text through the remaining pre-tokenizers, and each word to the model.
func (e *encoding) split(text string, first bool, splitters []splitter) error {
	if e.limit.expired() {
		return errSlow
	}
	if e.grown+len(text) > e.limit.bytes {
		return errGrown
	}
	if len(splitters) == 0 {
		e.grown += len(text)
		e.ids = e.merger.encode(e.model, text, e.ids)
		return nil
	}
	words, err := splitters[0](text, first, e.limit)
	for i := 0; i < len(words) && err == nil; i++ {
		err = e.split(words[i], first && i == 0, splitters[1:])
	}
	return err
}

// allowance bounds what a stranger's tokenizer can spend on one text.
type allowance struct {
	deadline time.Time
	bytes    int // of the text once normalised or pre-tokenized
}

func (t *Tokenizer) newAllowance(bytes int) *allowance {
	return &allowance{
		deadline: time.Now().Add(t.patience + time.Duration(bytes)*timePerByte),
		bytes:    min(baseBytes+bytes*maxGrowth, 4*maxTextBytes),
	}
}

func (a *allowance) expired() bool { return time.Until(a.deadline) < 0 }
