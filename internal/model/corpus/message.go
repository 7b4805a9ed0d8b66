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

// message is as OpenAI's and Hugging Face's tools write one, or with ShareGPT's "from" and "value".
type message struct {
	Role       string          `json:"role"`
	From       string          `json:"from"`
	Content    json.RawMessage `json:"content"`
	Value      json.RawMessage `json:"value"`
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  json.RawMessage `json:"tool_calls"`
}

// roles has the other names that data sets give them.
var roles = map[string]string{
	"developer": "system", "human": "user", "gpt": assistant, "chatgpt": assistant, "bot": assistant, "bing": assistant, "bard": assistant, "model": assistant,
	"function_call": assistant, "observation": "tool", "function_response": "tool",
}

// decode also returns all the fields of an object. What is for the error.
func decode(what string, object []byte, into any) (fields, error) {
	err := json.Unmarshal(object, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s cannot be a JSON %s: write the line as %s", cmp.Or(mismatch.Field, what), mismatch.Value, lineForms)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("it is not JSON (%w, at byte %d): put one whole object on each line", syntax, syntax.Offset)
	}
	return readFields(object), err
}

// chat returns the conversation, and which of its messages are to be learnt.
func (r record) chat() (chat text.Chat, learn []bool, _ error) {
	chat.Tools, chat.Variables = r.tools, r.variables
	if r.variables["add_generation_prompt"] != nil {
		return chat, nil, errors.New(`its "chat_template_kwargs" cannot set "add_generation_prompt": remove that`)
	}
	for i, written := range r.messages {
		turn, learnt, err := parseMessage(written)
		if err != nil {
			return chat, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		chat.Messages, learn = append(chat.Messages, turn), append(learn, learnt && i >= r.context)
	}
	switch slices.Index(learn, true) {
	case -1:
		return chat, nil, errNothingToLearn
	case 0:
		return chat, nil, leftOut(`in which the assistant speaks first (put a message before it, or give it "weight": 0)`)
	}
	// Data sets often keep the conversation as some template writes it, too.
	answer := strings.TrimSpace(chat.Messages[slices.Index(learn, true)].Content)
	if rendered, ok := r.rest["text"].(string); ok && !strings.Contains(rendered, answer) {
		return chat, nil, errors.New(`it has both a conversation and another "text": remove the one that is not to be learnt`)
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
	role := strings.ToLower(strings.TrimSpace(cmp.Or(m.Role, m.From)))
	turn = text.Message{Role: cmp.Or(roles[role], role), Name: m.Name, ToolCallID: m.ToolCallID}
	switch turn.Role {
	case "system", "user", "tool":
	case assistant:
		if turn.Reasoning, err = f.takeReasoning(); err != nil {
			return turn, err
		}
	default:
		return turn, fmt.Errorf(`its "role" is %.40q: use system, user, assistant or tool`, role)
	}
	if err := f.refuseRest("function_call", "refusal", "audio", "images", "tools"); err != nil {
		return turn, err
	}
	if f["content"] == nil {
		m.Content = m.Value
	}
	if turn.Content, err = joinContent(m.Content); err != nil {
		return turn, err
	}
	var calls []json.RawMessage
	if role == "function_call" { // ShareGPT's value is then a call, or a list of them.
		err = structure("value", []byte("["+strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(turn.Content), "["), "]")+"]"), &calls)
		turn.Content = ""
	} else if f["tool_calls"] != nil {
		err = structure("tool_calls", m.ToolCalls, &calls)
	}
	if err != nil {
		return turn, err
	}
	for _, written := range calls {
		call, err := parseCall(written)
		if err != nil {
			return turn, err
		}
		turn.ToolCalls = append(turn.ToolCalls, call)
	}
	if turn.Reasoning != "" && strings.HasPrefix(strings.TrimSpace(turn.Content), text.ThoughtStart) {
		return turn, errors.New(`it has reasoning both in a field and at the start of its "content": remove one`)
	}
	mayBeEmpty := len(turn.ToolCalls) > 0 || turn.Role == "system" || turn.Role == "tool"
	if strings.TrimSpace(turn.Content) == "" && !mayBeEmpty {
		return turn, leftOut(`with a message whose "content" is missing or empty`)
	}
	return turn, nil
}

func parseCall(written json.RawMessage) (text.ToolCall, error) {
	type function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	}
	var call struct {
		ID       string   `json:"id"`
		Function function `json:"function"`
		function          // ShareGPT's has no wrapper.
	}
	f, err := decode("a tool call", written, &call)
	if call.Function.Name == "" {
		call.Function = call.function
	}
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
