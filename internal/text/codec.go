// Package text turns prompts and chats into token ids, and ids back into text.
package text

import (
	"errors"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/text/template"
	"github.com/gimbal/gimbal/internal/text/tokenizer"
)

// ErrNoTemplate is EncodeChat's error for a model that cannot chat.
var ErrNoTemplate = errors.New("this model has no chat template, so it is probably a base model: use --raw to have it continue your text, or choose an instruct model")

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Codec encodes and decodes for one model. It is safe for concurrent use.
type Codec struct {
	words   *tokenizer.Tokenizer
	special map[string]string
	chat    *template.Template
	chatErr error // why chat is nil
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
	c := &Codec{words: words, special: a.SpecialTokens}
	if a.ChatTemplate == "" {
		c.chatErr = ErrNoTemplate
	} else if c.chat, err = template.Parse(a.ChatTemplate); err != nil {
		c.chatErr = fmt.Errorf("cannot read the model's chat template (%w): use --raw and format the prompt yourself", err)
	}
	return c, nil
}

// Encode tokenizes raw text, adding BOS if the tokenizer asks for it.
func (c *Codec) Encode(text string) ([]int32, error) { return c.words.Encode(text, true) }

// EncodeChat tokenizes a chat, up to where the assistant's answer starts.
func (c *Codec) EncodeChat(messages []Message) ([]int32, error) {
	prompt, err := c.render(messages, time.Now())
	if err != nil {
		return nil, err
	}
	return c.words.Encode(prompt, false) // the template writes its own BOS
}

func (c *Codec) render(messages []Message, now time.Time) (string, error) {
	if c.chatErr != nil {
		return "", c.chatErr
	}
	if len(messages) == 0 {
		return "", errors.New("the chat is empty: send at least one message")
	}
	turns := make([]any, len(messages))
	for i, m := range messages {
		turns[i] = template.NewDict("role", m.Role, "content", m.Content)
	}
	variables := map[string]any{}
	for name, token := range c.special {
		variables[name] = token
	}
	variables["messages"], variables["add_generation_prompt"] = turns, true
	variables["tools"], variables["documents"] = nil, nil
	prompt, err := c.chat.Render(variables, now)
	if err != nil {
		return "", fmt.Errorf("the model's chat template failed (%w): change the messages, or use --raw", err)
	}
	return prompt, nil
}
