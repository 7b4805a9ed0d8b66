package text

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
)

// Decode returns the text of ids, special tokens included. Ids that the
// tokenizer lacks give nothing, and bytes that are not UTF-8 give U+FFFD.
func (c *Codec) Decode(ids []int32) string {
	var out strings.Builder
	stream := c.NewStream()
	for _, id := range ids {
		out.WriteString(stream.Push(id))
	}
	return out.String() + stream.Flush()
}

// Stream decodes one answer a token at a time. Its parts add up to Decode's result.
type Stream struct {
	words      *tokenizer.Tokenizer
	utf8       transform.Transformer
	held       []byte // the start of a character
	stripSpace bool
}

// NewStream starts an answer.
func (c *Codec) NewStream() *Stream {
	return &Stream{words: c.words, utf8: unicode.UTF8.NewDecoder(), stripSpace: c.words.StripsSpace()}
}

// NewContinuation starts text that follows a raw prompt, and so keeps its leading space.
func (c *Codec) NewContinuation() *Stream {
	s := c.NewStream()
	s.stripSpace = false
	return s
}

// Push returns the whole characters that a token completes.
func (s *Stream) Push(id int32) string {
	piece := s.words.Piece(id)
	if s.stripSpace && piece != "" {
		piece, s.stripSpace = strings.TrimPrefix(piece, " "), false
	}
	s.held = append(s.held, piece...)
	return s.drain(false)
}

// Flush ends the answer, returning U+FFFD for a character that was cut short.
func (s *Stream) Flush() string { return s.drain(true) }

func (s *Stream) drain(atEnd bool) string {
	out := make([]byte, len("\ufffd")*len(s.held))
	// With room for the worst case, the only error is that a character is unfinished.
	written, read, _ := s.utf8.Transform(out, s.held, atEnd)
	s.held = append(s.held[:0], s.held[read:]...)
	return string(out[:written])
}
