// Package text turns prompts and chats into token ids, and ids back into text.
package text

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text/template"
	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
)

// Codec encodes and decodes for one model. It is safe for concurrent use.
type Codec struct {
	words    *tokenizer.Tokenizer
	special  map[string]string
	stops    []int32
	sampling model.Sampling
	thinks   bool
	form     Form

	// Each of these is worked out once, when first needed.
	chatTemplate, toolTemplate func() (*template.Template, error)
	usesTools, opensThought    func() bool
	wantsParts                 func() bool
	callStyle                  func() callStyle
}

// Load builds a codec from published assets: the content of a folder's text.json.
func Load(data []byte) (*Codec, error) {
	var a Assets
	if err := json.Unmarshal(bom.Decode(data), &a); err != nil {
		return nil, fmt.Errorf("the model's text.json is damaged (%w): delete it, and it will be fetched again", err)
	}
	return New(a)
}

// Open builds a codec from a model's folder or GGUF file.
func Open(path string) (*Codec, error) {
	_, codec, err := open(path)
	return codec, err
}

// New builds a codec from assets that need not be trusted. A missing or
// unsupported chat template fails only chats, so raw text still works.
func New(a Assets) (*Codec, error) {
	if a.Version > assetsVersion {
		return nil, fmt.Errorf("the model's tokenizer was published in format %d, and this program reads format %d: upgrade Gimbal", a.Version, assetsVersion)
	}
	words, err := a.parseTokenizer()
	if err != nil {
		return nil, err
	}
	lazily := func(source string) func() (*template.Template, error) {
		return sync.OnceValues(func() (*template.Template, error) { return parseTemplate(source) })
	}
	c := &Codec{words: words, special: a.SpecialTokens, stops: a.Stops, sampling: a.Sampling}
	c.chatTemplate, c.toolTemplate = lazily(a.ChatTemplate), lazily(cmp.Or(a.ToolTemplate, a.ChatTemplate))
	c.usesTools = sync.OnceValue(func() bool { return c.probe(probeTool, probeChat(), callStyle{}) != "" })
	c.thinks = strings.Contains(a.ChatTemplate, ThoughtStart) || strings.Contains(a.ChatTemplate, ThoughtEnd)
	if c.form = tagForm; strings.Contains(a.ChatTemplate, channelForm.Lead) {
		c.form = channelForm
	}
	c.opensThought = sync.OnceValue(c.findOpenThought)
	c.wantsParts = sync.OnceValue(c.findWantsParts)
	c.callStyle = sync.OnceValue(c.findCallStyle)
	return c, nil
}

// Encode tokenizes raw text, adding BOS if the tokenizer asks for it.
func (c *Codec) Encode(text string) ([]int32, error) { return c.words.Encode(text, true) }

// Opening returns what Encode puts before raw text: BOS, or nothing.
func (c *Codec) Opening() []int32 { return c.words.Prefix() }

// EOS returns the token that ends a text, if the model has one: the tokenizer's eos_token, or else a stop token.
func (c *Codec) EOS() (int32, bool) {
	if id, ok := c.words.ID(c.special["eos_token"]); ok || len(c.stops) == 0 {
		return id, ok
	}
	return c.stops[0], true
}

// Sampling returns the model's own defaults.
func (c *Codec) Sampling() model.Sampling { return c.sampling }

// Stops returns the tokens that end an answer.
func (c *Codec) Stops() []int32 { return slices.Clone(c.stops) }

// Size is one more than the highest id. A model's head may have more rows, which stand for nothing.
func (c *Codec) Size() int { return c.words.Size() }

// Piece returns the bytes that a token stands for, which may be part of a
// character. An id that the tokenizer lacks has none.
func (c *Codec) Piece(id int32) string { return c.words.Piece(id) }

// IsSpecial reports whether a token is a control mark, such as the end of a turn, and not text.
func (c *Codec) IsSpecial(id int32) bool { return c.words.IsSpecial(id) }
