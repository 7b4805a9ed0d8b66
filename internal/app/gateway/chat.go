package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
)

func (g *gateway) readChat(f *fields) *job {
	j, t := g.readOptions(f, client.DefaultMaxTokens), newTurn(f, "messages")
	j.shape = chatShape{}
	q := &j.question
	q.MaxTokens = readMaxTokens(f, "max_completion_tokens", q.MaxTokens)
	f.take("logprobs", &q.Logprobs)
	if q.TopLogprobs = within(f, "top_logprobs", 0, 0, query.MaxTopLogprobs); q.TopLogprobs > 0 && !q.Logprobs {
		f.invalid("top_logprobs", "top_logprobs needs logprobs to be true")
	}
	g.permit(f, "logprobs", q.Shaping)
	refuseServices(f)
	f.refuse("best_of", "ask for n choices and pick one", 1.0, float64(j.n))

	t.readMessages(f)
	f.take("continue_final_message", &t.chat.Continue)
	if opens := true; f.take("add_generation_prompt", &opens) {
		t.chat.Variables["add_generation_prompt"] = marshal(opens)
	}
	var reasoning struct{ Effort string } // as OpenRouter and Ollama take it
	f.take("reasoning", &reasoning)
	f.take("reasoning_effort", &reasoning.Effort)
	t.setEffort(f, "reasoning_effort", reasoning.Effort)
	t.readFormat(f)
	t.readTools(f)
	return g.prepare(f, j, t)
}

func refuseServices(f *fields) {
	f.refuse("store", "nothing is stored; set it to false", false)
	f.refuse("modalities", "the model writes only text", []any{"text"}, []any{})
	f.refuse("audio", "the model writes only text")
	f.refuse("functions", "use tools", []any{})
	f.refuse("function_call", "use tool_choice", "none", "auto")
	f.refuse("prediction", "the entry makes its own guesses; remove it")
	f.refuse("web_search_options", "the model cannot search; give it a tool that does")
	f.refuse("moderation", "there is no moderation model; remove it")
	f.refuse("add_special_tokens", "the chat template writes them", false)
	f.refuse("echo", "a reply has only what the model adds", false)
}

// A message's other fields are ignored, since programs send back whatever their SDK added to a reply.
type message struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	Refusal    string          `json:"refusal"`
	Reasoning  string          `json:"reasoning_content"`
	Thought    any             `json:"reasoning"` // vLLM's name
	Prefix     bool            `json:"prefix"`    // how DeepSeek and Mistral are asked to continue it
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
	Audio        any `json:"audio"`
	FunctionCall any `json:"function_call"`
}

func (t *turn) readMessages(f *fields) {
	var list []json.RawMessage
	f.require("messages", &list)
	for i, written := range list {
		var m message
		param := fmt.Sprintf("messages[%d]", i)
		switch f.decode(param, written, &m); {
		case m.Role == "function" || m.FunctionCall != nil:
			f.unsupported(param+".function_call", "use tool_calls, and the role tool")
		case m.Audio != nil:
			f.unsupported(param+".audio", "the model reads only text")
		}
		thought, _ := m.Thought.(string)
		said := text.Message{Role: readRole(f, param, m.Role), Content: m.Refusal, Reasoning: cmp.Or(m.Reasoning, thought), Name: m.Name, ToolCallID: m.ToolCallID}
		if !isAbsent(m.Content) {
			said.Content = readContent(f, param+".content", m.Content, m.Role == "tool")
		} else if m.Role != "assistant" && m.Role != "tool" {
			f.fail("missing_required_parameter", param+".content", "%s.content is required", param)
		}
		for _, call := range m.ToolCalls {
			said.ToolCalls = append(said.ToolCalls, text.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: readArguments(call.Function.Arguments)})
		}
		if t.add(f, said); f.err != nil {
			return
		}
		t.chat.Continue = m.Prefix
	}
}

func readRole(f *fields, param, role string) string {
	if role == "developer" {
		return "system"
	}
	if !slices.Contains([]string{"system", "user", "assistant", "tool"}, role) {
		f.invalid(param+".role", "the role %.40q is not one of developer, system, user, assistant and tool", role)
	}
	return role
}

// readArguments takes a string of JSON or, as llama.cpp does, the object itself.
func readArguments(written json.RawMessage) (arguments string) {
	if json.Unmarshal(written, &arguments) != nil {
		return string(written)
	}
	return arguments
}

// readContent takes a string, or the parts of any of the APIs. A tool's result is never refused, since the model asked for it.
func readContent(f *fields, param string, written json.RawMessage, isResult bool) (content string) {
	if isAbsent(written) {
		return ""
	}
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
		switch lines[i] = part.Text + part.Refusal; {
		case part.Type == "text" || part.Type == "refusal" || strings.HasSuffix(part.Type, "_text"):
		case isResult:
			lines[i] = "[This part is not text, and cannot be shown.]"
		default:
			f.unsupported(fmt.Sprintf("%s[%d].type", param, i), fmt.Sprintf("it is %.40q, and the model reads only text", part.Type))
		}
	}
	return strings.Join(lines, "\n")
}

// readFormat takes OpenAI's option, and those of vLLM and llama.cpp.
func (t *turn) readFormat(f *fields) {
	var format struct {
		Type   string          `json:"type"`
		Schema json.RawMessage `json:"schema"`
		JSON   struct {
			Description string          `json:"description"`
			Schema      json.RawMessage `json:"schema"`
		} `json:"json_schema"`
	}
	if f.take("response_format", &format) {
		if isAbsent(format.Schema) {
			format.Schema = format.JSON.Schema
		}
		t.setFormat(f, "response_format", format.Type, format.JSON.Description, format.Schema)
	}
	var structured map[string]json.RawMessage
	f.take("structured_outputs", &structured)
	for name, value := range structured {
		if !isAbsent(value) && string(value) != "false" {
			f.left["guided_"+name] = value
		}
	}
	for _, name := range []string{"guided_json", "json_schema"} {
		if schema := json.RawMessage(nil); f.take(name, &schema) {
			if schema = []byte(readArguments(schema)); !json.Valid(schema) {
				f.invalid(name, "%s is not valid JSON", name)
			}
			t.setFormat(f, name, "json_schema", "", schema)
		}
	}
	if f.take("guided_choice", &t.choices); slices.Contains(t.choices, "") {
		f.invalid("guided_choice", "a choice cannot be empty")
	} else if len(t.choices) == 0 {
		t.choices = nil
	}
}

func (t *turn) readTools(f *fields) {
	var list []json.RawMessage
	f.take("tools", &list)
	f.take("parallel_tool_calls", &t.box.several)
	for i, written := range list {
		var given tool
		param := fmt.Sprintf("tools[%d]", i)
		if f.decode(param, written, &given); given.Type != "function" {
			f.unsupported(param+".type", "only tools of type function can be called")
		}
		t.box.add(f, param+".function", given, written)
	}
	var choice struct {
		tool
		Allowed struct {
			Mode  string `json:"mode"`
			Tools []tool `json:"tools"`
		} `json:"allowed_tools"`
	}
	switch mode := readMode(f, &choice); {
	case mode != "":
		t.box.choose(f, mode, nil)
	case choice.Type == "function":
		t.box.force(f, choice.Function.Name)
	case choice.Type == "allowed_tools":
		names := []string{}
		for _, allowed := range choice.Allowed.Tools {
			names = append(names, allowed.Function.Name)
		}
		t.box.choose(f, choice.Allowed.Mode, names)
	default:
		f.unsupported("tool_choice.type", "use function or allowed_tools")
	}
}
