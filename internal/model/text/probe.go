package text

import (
	"encoding/json"
	"strings"
	"time"
)

// UsesTools reports whether the template shows the model the tools that it is given.
func (c *Codec) UsesTools() bool { return c.usesTools() }

// Templates declare nothing about themselves, so they are tried on a chat with marked words.
const (
	probeTool     = "probe_tool"
	probeArgument = "probe_argument"
	probeAnswer   = "probe_answer"
	probeCallID   = "probecall" // Mistral's templates insist on nine letters or digits
)

func probeChat(after ...Message) Chat {
	return Chat{
		Messages: append([]Message{{Role: "user", Content: "Hello"}}, after...),
		Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "` + probeTool + `", "description": "A tool",
			"parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "A word"}}, "required": ["a"]}}}`)},
	}
}

// probe returns a chat's prompt if it shows word, and otherwise nothing.
func (c *Codec) probe(word string, chat Chat, style callStyle) string {
	if prompt, err := c.render(chat, style, time.Time{}); err == nil && strings.Contains(prompt.String(), word) {
		return prompt.String()
	}
	return ""
}

func (c *Codec) findCallStyle() callStyle {
	chat := probeChat(
		Message{Role: "assistant", ToolCalls: []ToolCall{{probeCallID, probeTool, `{"a": "` + probeArgument + `"}`}}},
		Message{Role: "tool", Content: "Done", Name: probeTool, ToolCallID: probeCallID},
	)
	for _, stringArguments := range []bool{false, true} {
		empty, none := c.probe(probeArgument, chat, callStyle{false, stringArguments}), c.probe(probeArgument, chat, callStyle{true, stringArguments})
		if empty != "" || none != "" {
			// If both work, the wrong one adds something: an empty turn, or the word None.
			return callStyle{empty == "" || none != "" && len(none) < len(empty), stringArguments}
		}
	}
	return callStyle{}
}

// endOfTurn returns the special token that the template writes after an answer.
// Llama 3's first files named it nowhere else.
func (c *Codec) endOfTurn() (int32, bool) {
	chat := Chat{
		Messages:  []Message{{Role: "user", Content: "Hello"}, {Role: "assistant", Content: probeAnswer}},
		Variables: map[string]json.RawMessage{"add_generation_prompt": []byte("false")},
	}
	_, after, _ := strings.Cut(c.probe(probeAnswer, chat, callStyle{}), probeAnswer)
	ids, _ := c.EncodeRendered(strings.TrimSpace(after))
	if len(ids) == 0 {
		return 0, false
	}
	return ids[0], c.IsSpecial(ids[0])
}
