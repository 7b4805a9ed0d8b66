package gateway

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// Parsing and tokenizing take many times a body's size in memory. These bound that, as httpserver bounds the bodies.
const (
	maxOptions = 256
	// A JSON value can take two bytes to write and hundreds to decode. A prompt's token ids are not counted.
	maxValues  = 1 << 18
	maxCounted = 1 << 18 // tokens
)

// A lane lets a few bodies of up to some size be parsed at once.
type lane struct {
	bytes int
	turns chan struct{}
}

// lanes keep a body from waiting for much larger ones.
type lanes []lane

func newLanes() lanes {
	return lanes{{16 << 10, make(chan struct{}, 4)}, {256 << 10, make(chan struct{}, 1)}, {httpserver.MaxBodyBytes, make(chan struct{}, 1)}}
}

func (l lanes) enter(ctx context.Context, size int) (leave func(), _ *httpserver.Error) {
	const patience, retry = 30 * time.Second, 5 * time.Second
	for len(l) > 1 && size > l[0].bytes {
		l = l[1:]
	}
	select {
	case l[0].turns <- struct{}{}:
		return func() { <-l[0].turns }, nil
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return nil, httpserver.Busy(retry, "the server is busy reading other requests; try again")
}

// countValues counts the members of a JSON object or array, and the values at every depth, without decoding any.
func countValues[T ~string | ~[]byte](data T) (members, values int) {
	depth, inString, opened := 0, false, false
	for i := 0; i < len(data); i++ {
		c := data[i]
		if inString {
			if inString = c != '"'; c == '\\' {
				i++
			}
			continue
		}
		if c <= ' ' {
			continue
		}
		if c == ',' || opened && c != ']' && c != '}' {
			if values++; depth == 1 {
				members++
			}
		}
		inString, opened = c == '"', c == '[' || c == '{'
		if opened {
			depth++
		} else if c == ']' || c == '}' {
			depth--
		}
	}
	return members, values
}

// spend counts the values that are about to be decoded for an option.
func (f *fields) spend(param string, values int) {
	if f.values += values; f.values <= maxValues || f.err != nil {
		return
	}
	if param == "messages" || param == "input" { // Programs shorten their history at this code.
		f.fail("context_length_exceeded", param, "the prompt is too long: a chat has at most %d JSON values and %d MiB; shorten it", maxValues, httpserver.MaxBodyBytes>>20)
		return
	}
	f.err = httpserver.NewError(http.StatusRequestEntityTooLarge, "request_too_large", param, "a request has at most %d JSON values; send less in %s", maxValues, param)
}

// encodeText adds the tokenizer's BOS if opened.
func (g *gateway) encodeText(prompt string, opened bool) ([]int32, error) {
	if err := g.Codec.CheckLength(origin.Own(prompt), g.Manifest.Config.Context); err != nil {
		return nil, err
	}
	if !opened {
		return g.Codec.EncodeRendered(prompt)
	}
	return g.Codec.Encode(prompt)
}

// tokenLimit is the length past which a prompt is not worth tokenizing. One that is only counted may be too long to answer.
func (j *job) tokenLimit(context int) int {
	if j.counting {
		return max(context, maxCounted)
	}
	return context
}

func (g *gateway) saysTooMuch(chat text.Chat, context int) bool {
	contents := make([]string, len(chat.Messages))
	for i, m := range chat.Messages {
		contents[i] = m.Content
	}
	return len(contents) >= context || errors.Is(g.Codec.CheckLength(origin.Given(strings.Join(contents, "")), context), text.ErrTooLong)
}
