package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
)

var anyObject = json.RawMessage(`{"type":"object"}`)

func (g *gateway) readChat(f *fields) *job {
	j := g.readOptions(f, client.DefaultMaxTokens)
	j.shape = chatShape{}
	q := &j.question
	q.MaxTokens = within(f, "max_completion_tokens", q.MaxTokens, 1, math.MaxInt32)
	f.take("logprobs", &q.Logprobs)
	if q.TopLogprobs = within(f, "top_logprobs", 0, 0, query.MaxTopLogprobs); q.TopLogprobs > 0 && !q.Logprobs {
		f.invalid("top_logprobs", "top_logprobs needs logprobs to be true")
	}
	g.permit(f, "logprobs", q.Shaping)
	refuseServices(f)

	chat := text.Chat{Messages: readMessages(f), Variables: map[string]json.RawMessage{}}
	_, noReasoning := f.left["reasoning_effort"]
	f.refuse("reasoning_effort", `the only setting is "none"`, "none")
	f.take("chat_template_kwargs", &chat.Variables)
	schema, tools := readFormat(f, &chat), readTools(f)
	if f.err != nil {
		return j
	}
	if schema != nil {
		q.Grammar = grammar.JSON(schema)
	}
	g.offerTools(f, j, &chat, tools, schema)
	// A grammar that starts at once leaves no place to think.
	if chat.Variables["enable_thinking"] == nil && (noReasoning || schema != nil || tools.forced) {
		chat.Variables["enable_thinking"] = json.RawMessage("false")
	}
	ids, err := g.encodeChat(chat)
	if errors.Is(err, text.ErrNoTemplate) {
		err = errors.New("this model has no chat template, so it is probably a base model: use /v1/completions")
	}
	g.addPrompt(f, j, "messages", prompt{ids: ids}, err)
	return j
}

func refuseServices(f *fields) {
	f.refuse("store", "nothing is stored; set it to false", false)
	f.refuse("modalities", "the model writes only text", []any{"text"})
	f.refuse("audio", "the model writes only text")
	f.refuse("functions", "use tools", []any{})
	f.refuse("function_call", "use tool_choice", "none")
	f.refuse("prediction", "the entry makes its own guesses; remove it")
	f.refuse("verbosity", "ask for a length in the prompt", "medium")
	f.refuse("web_search_options", "the model cannot search; give it a tool that does")
	f.refuse("moderation", "there is no moderation model; remove it")
}

// A message's other fields are ignored, since programs send back whatever their SDK added to a reply.
type message struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	Refusal    string          `json:"refusal"`
	Reasoning  string          `json:"reasoning_content"`
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Function struct {
			Name      string `json:"name"`
			Arguments string `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
	Audio        any `json:"audio"`
	FunctionCall any `json:"function_call"`
}

func readMessages(f *fields) (messages []text.Message) {
	var list []json.RawMessage
	f.require("messages", &list)
	for i, written := range list {
		var m message
		param := fmt.Sprintf("messages[%d]", i)
		f.decode(param, written, &m)
		switch {
		case m.Role == "developer":
			m.Role = "system"
		case m.Role == "function" || m.FunctionCall != nil:
			f.unsupported(param+".function_call", "use tool_calls, and the role tool")
		case m.Audio != nil:
			f.unsupported(param+".audio", "the model reads only text")
		case !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role):
			f.invalid(param+".role", "the role %.40q is not one of developer, system, user, assistant and tool", m.Role)
		}
		turn := text.Message{Role: m.Role, Content: m.Refusal, Reasoning: m.Reasoning, Name: m.Name, ToolCallID: m.ToolCallID}
		if !isAbsent(m.Content) {
			turn.Content = readContent(f, param+".content", m.Content)
		} else if m.Role != "assistant" && m.Role != "tool" {
			f.fail("missing_required_parameter", param+".content", "%s.content is required", param)
		}
		for _, call := range m.ToolCalls {
			if call.Function.Name == "" {
				f.invalid(param+".tool_calls", "each of %s.tool_calls must name a function", param)
			}
			_, values := countValues(call.Function.Arguments) // The template gets them decoded.
			f.spend("messages", values)
			turn.ToolCalls = append(turn.ToolCalls, text.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
		if messages = append(messages, turn); f.err != nil {
			return nil
		}
	}
	return messages
}

func readContent(f *fields, param string, written json.RawMessage) (content string) {
	if written[0] != '[' {
		f.decode(param, written, &content)
		return content
	}
	var parts []struct {
		Type    string `json:"type"`
		Text    string `json:"text"`
		Refusal string `json:"refusal"`
	}
	f.decode(param, written, &parts)
	lines := make([]string, len(parts))
	for i, part := range parts {
		if lines[i] = part.Text + part.Refusal; part.Type != "text" && part.Type != "refusal" {
			f.unsupported(fmt.Sprintf("%s[%d].type", param, i), fmt.Sprintf("it is %.40q, and the model reads only text", part.Type))
		}
	}
	return strings.Join(lines, "\n")
}

// readFormat returns the schema of the answer, if it has one. The model is shown it, since its descriptions are instructions.
func readFormat(f *fields, chat *text.Chat) json.RawMessage {
	var format struct {
		Type string `json:"type"`
		JSON struct {
			Description string          `json:"description"`
			Schema      json.RawMessage `json:"schema"`
		} `json:"json_schema"`
	}
	switch schema := &format.JSON.Schema; {
	case !f.take("response_format", &format) || format.Type == "text":
	case format.Type == "json_object":
		return anyObject
	case format.Type != "json_schema":
		f.unsupported("response_format.type", "use text, json_object or json_schema")
	case isAbsent(*schema):
		f.fail("missing_required_parameter", "response_format.json_schema.schema", "response_format.json_schema.schema is required")
	default:
		*schema = compact(*schema)
		if err := grammar.JSON(*schema).Check(); err != nil {
			f.fail("invalid_json_schema", "response_format", "response_format: %v", err)
		}
		instruct(chat, strings.TrimSpace(fmt.Sprintf("Answer with JSON that follows this schema: %s\n%s", *schema, format.JSON.Description)))
		return *schema
	}
	return nil
}

func compact(parsed json.RawMessage) json.RawMessage {
	var out bytes.Buffer
	_ = json.Compact(&out, parsed) // It is valid.
	return out.Bytes()
}

// instruct adds to the system message.
func instruct(chat *text.Chat, instruction string) {
	switch {
	case len(chat.Messages) == 0: // The codec refuses that.
	case chat.Messages[0].Role == "system":
		chat.Messages[0].Content += "\n\n" + instruction
	default:
		chat.Messages = slices.Insert(chat.Messages, 0, text.Message{Role: "system", Content: instruction})
	}
}

// chatShape writes the replies of /v1/chat/completions.
type chatShape struct{}

func (chatShape) names(streamed bool) (idPrefix, kind string) {
	if streamed {
		return "chatcmpl-", "chat.completion.chunk"
	}
	return "chatcmpl-", "chat.completion"
}

func (chatShape) choice(d delta, streamed bool) object {
	message := object{}
	if d.first {
		message = object{"role": "assistant", "content": "", "refusal": nil}
	}
	var calls []object
	for _, c := range d.calls {
		function := object{"arguments": c.arguments}
		call := object{"function": function}
		if c.name != "" {
			call["id"], call["type"], function["name"] = c.id, "function", c.name
		}
		if streamed {
			call["index"] = c.index
		}
		calls = append(calls, call)
	}
	if calls != nil {
		message["tool_calls"], message["content"] = calls, nil
	}
	if len(d.text) > 0 {
		message["content"] = string(d.text)
	}
	choice := object{"message": message, "logprobs": nil}
	if streamed {
		choice = object{"delta": message, "logprobs": nil}
	}
	if len(d.odds) > 0 {
		choice["logprobs"] = object{"content": chatOdds(d.odds, true), "refusal": nil}
	}
	return choice
}

func chatOdds(list []odds, chosen bool) []object {
	written := make([]object, len(list))
	for i, o := range list {
		numbers := make([]int, len(o.piece))
		for k := range numbers {
			numbers[k] = int(o.piece[k])
		}
		if written[i] = (object{"token": o.piece, "logprob": o.logprob, "bytes": numbers}); chosen {
			written[i]["top_logprobs"] = chatOdds(o.top, false)
		}
	}
	return written
}
