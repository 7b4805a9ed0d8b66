package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"net/http"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/model/text"
)

// readMessagesRequest reads Anthropic's /v1/messages.
func (g *gateway) readMessagesRequest(f *fields, counting bool) *job {
	f.ignore("cache_control", "context_management", "diagnostics", "inference_geo", "speed", "user_profile_id", "workspace_id")
	f.refuse("container", "the model runs no code; give it a tool that does")
	f.refuse("mcp_servers", "this server calls no other; pass their tools in tools", []any{})
	f.refuse("n", "a message is one answer", 1.0)
	var metadata struct {
		User string `json:"user_id"`
	}
	if f.take("metadata", &metadata); metadata.User != "" {
		f.left["user"] = marshal(metadata.User)
	}
	stops := readStops(f, "stop_sequences")
	j, t := g.readOptions(f, client.DefaultMaxTokens), newTurn(f, "messages")
	j.counting, j.question.StopTexts = counting, append(j.question.StopTexts, stops...)
	j.reply = func(ctx context.Context, w http.ResponseWriter) *httpserver.Error {
		return g.replyInBlocks(ctx, w, j, &messageShape{job: j, id: "msg_" + rand.Text(), context: g.Manifest.Config.Context, content: []object{}})
	}

	var system json.RawMessage
	if f.take("system", &system) {
		if content := readContent(f, "system", system, false); content != "" {
			t.add(f, text.Message{Role: "system", Content: content})
		}
	}
	var list []struct {
		Role    string          `json:"role"`
		Content json.RawMessage `json:"content"`
	}
	f.require("messages", &list)
	for i, m := range list {
		if t.readBlocks(f, fmt.Sprintf("messages[%d]", i), m.Role, m.Content); f.err != nil {
			return j
		}
	}
	if n := len(t.chat.Messages); n > 0 {
		t.chat.Continue = t.chat.Messages[n-1].Role == "assistant" && t.chat.Messages[n-1].ToolCalls == nil
	}
	t.readThinking(f)
	t.readAnthropicTools(f)
	return g.prepare(f, j, t)
}

func (t *turn) readBlocks(f *fields, param, role string, content json.RawMessage) {
	switch {
	case role != "user" && role != "assistant" && role != "system":
		f.invalid(param+".role", "the role %.40q is not one of user, assistant and system", role)
		return
	case isAbsent(content):
		f.fail("missing_required_parameter", param+".content", "%s.content is required", param)
		return
	case content[0] != '[':
		t.add(f, text.Message{Role: role, Content: readContent(f, param+".content", content, false)})
		return
	}
	var blocks []struct {
		Type, Text, Thinking, ID, Name string
		Input, Content                 json.RawMessage
		CallID                         string `json:"tool_use_id"`
		IsError                        bool   `json:"is_error"`
	}
	f.decode(param+".content", content, &blocks)
	m, hasResults := text.Message{Role: role}, false
	var words, thoughts []string
	for i, b := range blocks {
		switch at := fmt.Sprintf("%s.content[%d]", param, i); b.Type {
		case "text":
			words = append(words, b.Text)
		case "thinking", "redacted_thinking":
			thoughts = append(thoughts, b.Thinking)
		case "tool_use":
			m.ToolCalls = append(m.ToolCalls, text.ToolCall{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
		case "tool_result":
			result := readContent(f, at+".content", b.Content, true)
			if hasResults = true; b.IsError {
				result = "Error: " + result
			}
			t.add(f, text.Message{Role: "tool", ToolCallID: b.CallID, Content: result})
		default:
			f.unsupported(at+".type", fmt.Sprintf("it is %.40q, and the model reads only text", b.Type))
		}
	}
	if m.Content, m.Reasoning = joined(words...), joined(thoughts...); words != nil || !hasResults {
		t.add(f, m)
	}
}

// readThinking leaves it off unless it is asked for, since a program then takes the first block for the answer.
func (t *turn) readThinking(f *fields) {
	var thinking struct {
		Type   string `json:"type"`
		Budget int    `json:"budget_tokens"`
	}
	var output struct {
		Effort string `json:"effort"`
		Format *struct {
			Type   string          `json:"type"`
			Schema json.RawMessage `json:"schema"`
		} `json:"format"`
	}
	f.take("thinking", &thinking)
	f.take("output_format", &output.Format) // its name in the beta
	f.take("output_config", &output)
	if t.setEffort(f, "output_config.effort", cmp.Or(output.Effort, "medium")); thinking.Type == "" || thinking.Type == "disabled" {
		t.effort = noEffort
	}
	if t.budget = cmp.Or(min(max(thinking.Budget, 0), math.MaxInt32), t.budget); output.Format != nil {
		t.setFormat(f, "output_config.format", output.Format.Type, "", output.Format.Schema)
	}
}

func (t *turn) readAnthropicTools(f *fields) {
	var tools []struct {
		function
		Type   string          `json:"type"`
		Schema json.RawMessage `json:"input_schema"`
	}
	f.take("tools", &tools)
	for i, given := range tools {
		param := fmt.Sprintf("tools[%d]", i)
		if given.Parameters = given.Schema; given.Type == "" || given.Type == "custom" {
			t.box.addFunction(f, param, given.function)
		} else if !isWebSearch(given.Type) {
			f.unsupported(param+".type", "only tools with an input_schema can be called")
		}
	}
	var choice struct {
		Type   string `json:"type"`
		Name   string `json:"name"`
		Single bool   `json:"disable_parallel_tool_use"`
	}
	f.take("tool_choice", &choice)
	switch t.box.several = !choice.Single; choice.Type {
	case "", "auto", "none":
		t.box.choose(f, cmp.Or(choice.Type, "auto"), nil)
	case "any":
		t.box.choose(f, "required", nil)
	case "tool":
		t.box.force(f, choice.Name)
	default:
		f.invalid("tool_choice.type", "tool_choice.type is %.40q, and must be auto, any, tool or none", choice.Type)
	}
}

// Clients drop a thinking block that has no signature. None is checked here.
const signature = "unsigned"

// messageShape writes the replies of /v1/messages.
type messageShape struct {
	*job
	id      string
	context int
	content []object
}

func (s *messageShape) message(used object) object {
	return object{"id": s.id, "type": "message", "role": "assistant", "model": s.model.Name, "content": s.content, "stop_reason": nil, "stop_sequence": nil, "usage": used}
}

func (s *messageShape) begin(send sender) {
	send("message_start", object{"message": s.message(object{"input_tokens": len(s.prompts[0].ids), "output_tokens": 0})})
}

func (*messageShape) block(b *block, signature string) object {
	switch b.kind {
	case thoughtBlock:
		return object{"type": "thinking", "thinking": string(b.text), "signature": signature}
	case textBlock:
		return object{"type": "text", "text": string(b.text)}
	}
	return object{"type": "tool_use", "id": b.call.id, "name": b.call.name, "input": json.RawMessage(asObject(string(b.text)))}
}

func (s *messageShape) open(send sender, b *block) {
	send("content_block_start", object{"index": b.index, "content_block": s.block(b, "")})
}

func (*messageShape) extend(send sender, b *block, piece string) {
	names := [...][2]string{thoughtBlock: {"thinking_delta", "thinking"}, textBlock: {"text_delta", "text"}, callBlock: {"input_json_delta", "partial_json"}}[b.kind]
	send("content_block_delta", object{"index": b.index, "delta": object{"type": names[0], names[1]: piece}})
}

func (s *messageShape) shut(send sender, b *block) {
	if s.content = append(s.content, s.block(b, signature)); b.kind == thoughtBlock {
		send("content_block_delta", object{"index": b.index, "delta": object{"type": "signature_delta", "signature": signature}})
	}
	send("content_block_stop", object{"index": b.index})
}

func (s *messageShape) end(send sender, last delta, used usage) object {
	reason := "end_turn"
	switch {
	case last.finish == "tool_calls":
		reason, last.stop = "tool_use", ""
	case last.stop != "":
		reason = "stop_sequence"
	case last.finish == "length" && used.prompt+used.written >= s.context:
		reason = "model_context_window_exceeded"
	case last.finish == "length":
		reason = "max_tokens"
	}
	counts := object{
		"input_tokens": used.prompt - used.cached, "cache_read_input_tokens": used.cached, "cache_creation_input_tokens": 0,
		"output_tokens": used.written, "output_tokens_details": object{"thinking_tokens": used.reasoning},
	}
	send("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": httpserver.OrNull(last.stop)}, "usage": counts})
	send("message_stop", object{})
	reply := s.message(counts)
	reply["stop_reason"], reply["stop_sequence"] = reason, httpserver.OrNull(last.stop)
	return reply
}

func (*messageShape) fail(send sender, err *httpserver.Error) {
	send("error", object{"error": err.ForAnthropic()})
}
