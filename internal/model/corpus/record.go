package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	lineForms = `{"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]} or {"text": "..."}`
	assistant = "assistant"
)

// record is one line of JSON, as OpenAI's and Hugging Face's tools write it.
type record struct {
	Messages  []json.RawMessage          `json:"messages"`
	Tools     []json.RawMessage          `json:"tools"`
	Variables map[string]json.RawMessage `json:"chat_template_kwargs"`
	Text      *string                    `json:"text"`
	skipped   bool                       // It is marked as not to be learnt.
}

type message struct {
	Role       string            `json:"role"`
	Content    json.RawMessage   `json:"content"`
	Name       string            `json:"name"`
	ToolCallID string            `json:"tool_call_id"`
	ToolCalls  []json.RawMessage `json:"tool_calls"`
}

// decode also returns all the fields of an object. What is for the error.
func decode(what string, object []byte, into any) (fields, error) {
	err := json.Unmarshal(object, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Value == "string" && mismatch.Field != "" && mismatch.Field != "messages" { // lineForms lacks the field, so following it would drop that.
			return nil, fmt.Errorf("%s cannot be a JSON string: write the JSON itself, not a string that holds it", mismatch.Field)
		}
		return nil, fmt.Errorf("%s cannot be a JSON %s: write the line as %s", cmp.Or(mismatch.Field, what), mismatch.Value, lineForms)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("it is not JSON (%w, at byte %d): put one whole object on each line", syntax, syntax.Offset)
	}
	return readFields(object), err
}

func parseRecord(line string) (r record, _ error) {
	f, err := decode("a line", []byte(line), &r)
	if err != nil || r.Messages == nil && r.Text == nil {
		return r, err
	}
	learn, _, err := f.takeLearn()
	if r.skipped = !learn; r.skipped {
		return r, err
	}
	if f["messages"] != nil && f["text"] != nil {
		return r, errors.New(`it has both "messages" and "text": remove the one that is not to be learnt`)
	}
	if r.Messages == nil {
		return r, f.refuseRest("system", "completion", "tools", "chat_template_kwargs")
	}
	return r, f.refuseRest("system", "completion", "functions", "documents", "image", "images")
}

// chat returns the conversation, and which of its messages are to be learnt.
func (r record) chat() (chat text.Chat, learn []bool, _ error) {
	chat.Tools, chat.Variables = r.Tools, r.Variables
	if r.Variables["add_generation_prompt"] != nil {
		return chat, nil, errors.New(`its "chat_template_kwargs" cannot set "add_generation_prompt": remove that`)
	}
	for i, written := range r.Messages {
		turn, learnt, err := parseMessage(written)
		if err != nil {
			return chat, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		chat.Messages, learn = append(chat.Messages, turn), append(learn, learnt)
	}
	switch slices.Index(learn, true) {
	case -1:
		return chat, nil, errors.New("it has no message of the assistant's to learn: add one, or remove the line")
	case 0:
		return chat, nil, errors.New(`the assistant speaks first, with nothing to answer: put a message before it, or give it "weight": 0`)
	}
	return chat, learn, nil
}

func parseMessage(written json.RawMessage) (turn text.Message, learn bool, _ error) {
	var m message
	f, err := decode("a message", written, &m)
	if err != nil {
		return turn, false, err
	}
	learn, flag, err := f.takeLearn()
	if err != nil {
		return turn, false, err
	}
	if turn, err = m.turn(f); err != nil {
		return turn, false, err
	}
	if turn.Role != assistant && learn && flag != "" {
		return turn, false, fmt.Errorf(`its %q asks for it to be learnt, and only the assistant's messages are: remove that, or use a {"text": "..."} line`, flag)
	}
	return turn, learn && turn.Role == assistant, nil
}

func (m message) turn(f fields) (turn text.Message, err error) {
	turn = text.Message{Role: strings.ToLower(strings.TrimSpace(m.Role)), Name: m.Name, ToolCallID: m.ToolCallID}
	switch turn.Role {
	case "developer":
		turn.Role = "system"
	case "system", "user", "tool":
	case assistant:
		if turn.Reasoning, err = f.takeReasoning(); err != nil {
			return turn, err
		}
	default:
		return turn, fmt.Errorf(`its "role" is %.40q: use system, user, assistant or tool`, m.Role)
	}
	if err := f.refuseRest("function_call", "refusal", "audio", "images", "tools"); err != nil {
		return turn, err
	}
	for _, written := range m.ToolCalls {
		call, err := parseCall(written)
		if err != nil {
			return turn, err
		}
		turn.ToolCalls = append(turn.ToolCalls, call)
	}
	if turn.Content, err = joinContent(m.Content); err != nil {
		return turn, err
	}
	if turn.Reasoning != "" && strings.HasPrefix(strings.TrimSpace(turn.Content), text.ThoughtStart) {
		return turn, errors.New(`it has reasoning both in a field and at the start of its "content": remove one`)
	}
	mayBeEmpty := len(turn.ToolCalls) > 0 || turn.Role == "system" || turn.Role == "tool"
	if strings.TrimSpace(turn.Content) == "" && !mayBeEmpty {
		return turn, errors.New(`its "content" is missing or empty: fill it in, or remove the line`)
	}
	return turn, nil
}

func parseCall(written json.RawMessage) (text.ToolCall, error) {
	var call struct {
		ID       string `json:"id"`
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"function"`
	}
	f, err := decode("a tool call", written, &call)
	switch {
	case err != nil:
		return text.ToolCall{}, err
	case call.Function.Name == "":
		return text.ToolCall{}, errors.New(`a tool call names no function: write it as {"function": {"name": ..., "arguments": ...}}`)
	}
	if err := f.refuseRest(); err != nil {
		return text.ToolCall{}, fmt.Errorf("a tool call: %w", err)
	}
	// OpenAI writes the arguments as a string of JSON, and Hugging Face as an object.
	var arguments string
	if json.Unmarshal(call.Function.Arguments, &arguments) != nil {
		arguments = string(call.Function.Arguments)
	}
	return text.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: arguments}, nil
}

// joinContent reads a string, or text parts, which it joins as the HTTP API does.
func joinContent(written json.RawMessage) (content string, _ error) {
	if written == nil || json.Unmarshal(written, &content) == nil {
		return content, nil
	}
	errNotText := errors.New(`its "content" is not text: write a string, or a list of {"type": "text", "text": "..."}`)
	var parts []json.RawMessage
	if json.Unmarshal(written, &parts) != nil {
		return "", errNotText
	}
	lines := make([]string, len(parts))
	for i := range parts {
		var part struct {
			Type string  `json:"type"`
			Text *string `json:"text"`
		}
		f, err := decode("a part", parts[i], &part)
		switch {
		case err != nil:
			return "", errNotText
		case steering.MatchString(strings.ToLower(part.Type)):
			return "", fmt.Errorf(`part %d of its content is of type %.40q: move it to the message's "reasoning_content"`, i+1, part.Type)
		case part.Text == nil:
			return "", fmt.Errorf(`part %d of its content, of type %.40q, has no "text": remove it, since the model reads only text`, i+1, part.Type)
		}
		if err := f.refuseRest(); err != nil {
			return "", fmt.Errorf("part %d of its content: %w", i+1, err)
		}
		lines[i] = *part.Text
	}
	return strings.Join(lines, "\n"), nil
}
