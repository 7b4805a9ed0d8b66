package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/text"
)

const (
	lineForms = `{"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]} or {"text": "..."}`
	assistant = "assistant"
)

// record is one line of JSON, as OpenAI's and Hugging Face's tools write it. Other fields are ignored.
type record struct {
	Messages []message         `json:"messages"`
	Tools    []json.RawMessage `json:"tools"`
	Text     *string           `json:"text"`
}

type message struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	Reasoning  string          `json:"reasoning_content"`
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
	// Weight is 0 on an answer that is only context.
	Weight *float64 `json:"weight"`
}

func parseRecord(line string) (r record, _ error) {
	err := json.Unmarshal([]byte(line), &r)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return r, fmt.Errorf("%s cannot be a JSON %s: write the line as %s", cmp.Or(mismatch.Field, "a line"), mismatch.Value, lineForms)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return r, fmt.Errorf("it is not JSON (%w, at byte %d): put one whole object on each line", syntax, syntax.Offset)
	}
	return r, err
}

// chat returns the conversation, and which of its messages are to be learnt.
func (r record) chat() (chat text.Chat, learn []bool, _ error) {
	chat.Tools = r.Tools
	for i, m := range r.Messages {
		turn, err := m.turn()
		if err != nil {
			return chat, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		chat.Messages = append(chat.Messages, turn)
		learn = append(learn, turn.Role == assistant && (m.Weight == nil || *m.Weight == 1))
	}
	switch slices.Index(learn, true) {
	case -1:
		return chat, nil, errors.New("it has no message of the assistant's to learn: add one, or remove the line")
	case 0:
		return chat, nil, errors.New(`the assistant speaks first, with nothing to answer: put a message before it, or give it "weight": 0`)
	}
	return chat, learn, nil
}

func (m message) turn() (turn text.Message, err error) {
	turn = text.Message{Role: strings.ToLower(strings.TrimSpace(m.Role)), Reasoning: m.Reasoning, Name: m.Name, ToolCallID: m.ToolCallID}
	switch turn.Role {
	case "developer":
		turn.Role = "system"
	case "system", "user", assistant, "tool":
	default:
		return turn, fmt.Errorf(`its "role" is %.40q: use system, user, assistant or tool`, m.Role)
	}
	if m.Weight != nil && *m.Weight != 0 && *m.Weight != 1 {
		return turn, fmt.Errorf(`its "weight" is %v: use 1 to learn it, or 0 not to`, *m.Weight)
	}
	for _, call := range m.ToolCalls {
		if call.Function.Name == "" {
			return turn, errors.New(`a tool call names no function: write it as {"function": {"name": ..., "arguments": ...}}`)
		}
		// OpenAI writes the arguments as a string of JSON, and Hugging Face as an object.
		var arguments string
		if json.Unmarshal(call.Function.Arguments, &arguments) != nil {
			arguments = string(call.Function.Arguments)
		}
		turn.ToolCalls = append(turn.ToolCalls, text.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: arguments})
	}
	if turn.Content, err = joinContent(m.Content); err != nil {
		return turn, err
	}
	mayBeEmpty := len(turn.ToolCalls) > 0 || turn.Role == "system" || turn.Role == "tool"
	if strings.TrimSpace(turn.Content) == "" && !mayBeEmpty {
		return turn, errors.New(`its "content" is missing or empty: fill it in, or remove the line`)
	}
	return turn, nil
}

// joinContent reads a string, or text parts, which it joins as the HTTP API does.
func joinContent(written json.RawMessage) (content string, _ error) {
	if written == nil || json.Unmarshal(written, &content) == nil {
		return content, nil
	}
	var parts []struct {
		Type string  `json:"type"`
		Text *string `json:"text"`
	}
	if json.Unmarshal(written, &parts) != nil {
		return "", errors.New(`its "content" is not text: write a string, or a list of {"type": "text", "text": "..."}`)
	}
	lines := make([]string, len(parts))
	for i, part := range parts {
		if part.Text == nil {
			return "", fmt.Errorf(`part %d of its content, of type %.40q, has no "text": remove it, since the model reads only text`, i+1, part.Type)
		}
		lines[i] = *part.Text
	}
	return strings.Join(lines, "\n"), nil
}
