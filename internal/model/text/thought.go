package text

import (
	"encoding/json"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// The tags round a model's reasoning.
const (
	ThoughtStart = "<think>"
	ThoughtEnd   = "</think>"
)

// Thinks reports whether the chat template knows those tags.
func (c *Codec) Thinks() bool { return c.thinks }

// CutThought splits a message's content after the reasoning that opens it, if it is an answer that has some.
// The thought keeps its tags. It has no opening one where the prompt wrote that, and no closing one if it was cut short.
func (c *Codec) CutThought(m Message) (thought, answer string) {
	if m.Role != "assistant" || m.Reasoning != "" {
		return "", m.Content
	}
	opened, end := strings.HasPrefix(strings.TrimSpace(m.Content), ThoughtStart), strings.Index(m.Content, ThoughtEnd)
	switch {
	case end >= 0 && (opened || c.opensThought()):
		return m.Content[:end+len(ThoughtEnd)], m.Content[end+len(ThoughtEnd):]
	case opened:
		return m.Content, ""
	}
	return "", m.Content
}

// MarkThought trusts the tags at a thought's two ends, and nothing between them.
func MarkThought(thought string) origin.Text {
	inside, start, end := thought, "", ""
	if strings.HasPrefix(strings.TrimSpace(thought), ThoughtStart) {
		at := strings.Index(thought, ThoughtStart) + len(ThoughtStart)
		start, inside = thought[:at], thought[at:]
	}
	if before, ok := strings.CutSuffix(inside, ThoughtEnd); ok {
		inside, end = before, ThoughtEnd
	}
	return origin.Concat(origin.Own(start), origin.Given(inside), origin.Own(end))
}

// content is all the caller's, but for the tags of a thought: the model wrote those as tokens, and they come back as history.
func (c *Codec) content(m Message) origin.Text {
	thought, answer := c.CutThought(m)
	if thought == "" && m.Suffix.Len() == 0 {
		return origin.Given(answer)
	}
	return origin.Concat(MarkThought(thought), origin.Given(answer), m.Suffix)
}

// isMarker includes a thought's tags and the headers of channels, which templates look for even where they are not one token.
func (c *Codec) isMarker(word string) bool {
	switch word {
	case ThoughtStart, ThoughtEnd, channelForm.Start, channelForm.Lead:
		return true
	}
	return c.words.IsMarker(word)
}

// findOpenThought reports whether the model's answers begin inside a thought, as DeepSeek-R1's do.
func (c *Codec) findOpenThought() bool {
	chat := Chat{Messages: []Message{{Role: "user", Content: "Hello"}}, Variables: map[string]json.RawMessage{"enable_thinking": []byte("true")}}
	return strings.HasSuffix(strings.TrimSpace(c.probe(ThoughtStart, chat, callStyle{})), ThoughtStart)
}
