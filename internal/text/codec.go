// Package text turns prompts and chats into token ids, and ids back into text.
package text

import (
	"encoding/json"
	"errors"
)

// Assets is all that a client needs to talk to a model.
type Assets struct {
	Version       int               `json:"version"`
	Tokenizer     json.RawMessage   `json:"tokenizer"`
	ChatTemplate  string            `json:"chat_template,omitempty"`
	SpecialTokens map[string]string `json:"special_tokens,omitempty"`
	Stops         []int32           `json:"stops"`
}

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Codec encodes and decodes for one model.
type Codec struct{}

// Stream decodes an answer a token at a time.
type Stream struct{}

// ReadAssets reads a model's folder.
func ReadAssets(dir string) (Assets, error) { return Assets{}, errors.ErrUnsupported }

// New builds a codec.
func New(Assets) (*Codec, error) { return nil, errors.ErrUnsupported }

// Encode tokenizes raw text.
func (c *Codec) Encode(text string) ([]int32, error) { return nil, errors.ErrUnsupported }

// EncodeChat tokenizes a chat.
func (c *Codec) EncodeChat([]Message) ([]int32, error) { return nil, errors.ErrUnsupported }

// Decode returns the text of ids.
func (c *Codec) Decode([]int32) string { return "" }

// NewStream starts an answer.
func (c *Codec) NewStream() *Stream { return &Stream{} }

// Push adds a token.
func (s *Stream) Push(id int32) string { return "" }

// Flush ends the answer.
func (s *Stream) Flush() string { return "" }
