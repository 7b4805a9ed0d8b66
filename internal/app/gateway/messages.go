package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"regexp"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/model/text"
)

// Claude Code opens its system prompt with a line for Anthropic's accounts. It differs in each request, so no prefix would ever be cached.
var billingLine = regexp.MustCompile(`^x-anthropic-billing-header:( \w+=[^;\s]*;)*\n?`)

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
		if content := billingLine.ReplaceAllString(readContent(f, "system", system, false), ""); content != "" {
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
