package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/model/text"
)

// readResponse reads OpenAI's /v1/responses.
func (g *gateway) readResponse(f *fields, counting bool) *job {
	s := &responseShape{id: "resp_" + rand.Text(), memory: g.memory, echoed: object{"tool_choice": "auto", "parallel_tool_calls": true}, output: []json.RawMessage{}}
	for _, name := range strings.Fields("instructions max_output_tokens metadata parallel_tool_calls previous_response_id temperature text tool_choice top_p") {
		if f.left[name] != nil {
			s.echoed[name] = f.left[name]
		}
	}
	f.ignore("client_metadata", "context_management", "max_tool_calls", "storage_routing", "access_programs", "image")
	f.refuse("background", "an answer is written while its caller waits; set it to false", false)
	f.refuse("conversation", "use previous_response_id, or send the items in input")
	f.refuse("prompt", "no prompts are stored; use instructions")
	f.refuse("moderation", "there is no moderation model; remove it")
	f.refuse("truncation", "shorten the input when it is refused as too long", "disabled")
	f.refuse("n", "a response is one answer", 1.0)
	f.refuse("top_logprobs", "use /v1/chat/completions", 0.0)
	var include []string
	if f.take("include", &include); slices.Contains(include, "message.output_text.logprobs") {
		f.unsupported("include", "for log-probabilities, use /v1/chat/completions")
	}
	store := true
	if f.take("store", &store); !store {
		s.memory = nil
	}

	j, t := g.readOptions(f, client.DefaultMaxTokens), newTurn(f, "input")
	j.question.MaxTokens = within(f, "max_output_tokens", j.question.MaxTokens, 1, math.MaxInt32)
	s.job, j.counting, j.numbered = j, counting, true
	j.reply = func(ctx context.Context, w http.ResponseWriter) *httpserver.Error {
		return g.replyInBlocks(ctx, w, j, s)
	}

	var instructions string
	if f.take("instructions", &instructions); instructions != "" {
		t.add(f, text.Message{Role: "system", Content: instructions})
	}
	s.input = g.readInput(f)
	for i, written := range s.input {
		if t.readItem(f, fmt.Sprintf("input[%d]", i), written); f.err != nil {
			return j
		}
	}
	var reasoning struct{ Effort string }
	f.take("reasoning", &reasoning)
	t.setEffort(f, "reasoning.effort", reasoning.Effort)
	var words struct {
		Format *struct {
			Type, Description string
			Schema            json.RawMessage
		}
	}
	if f.take("text", &words); words.Format != nil {
		t.setFormat(f, "text.format", words.Format.Type, words.Format.Description, words.Format.Schema)
	}
	s.readTools(f, &t.box)
	return g.prepare(f, j, t)
}

// readInput returns the items of the whole chat, with those that the request only names.
func (g *gateway) readInput(f *fields) (items []json.RawMessage) {
	size := 0
	recall := func(param, id string) {
		found, ok := g.memory.get(id)
		if !ok && f.err == nil {
			f.fail("previous_response_not_found", param,
				"%.80q was not found: this server forgets its oldest responses, and all when it restarts; set store to false, and send the whole chat in input", id)
		}
		for _, item := range found {
			_, values := countValues(item)
			if size += len(item); size > httpserver.MaxBodyBytes {
				values = maxValues
			}
			if f.spend("input", values); f.err != nil {
				return
			}
		}
		items = append(items, found...)
	}
	var previous string
	if f.take("previous_response_id", &previous); previous != "" {
		recall("previous_response_id", previous)
	}
	var written json.RawMessage
	if f.take("input", &written); written == nil {
		return items
	} else if written[0] == '"' {
		return append(items, marshal(object{"role": "user", "content": written}))
	}
	var given []json.RawMessage
	f.decode("input", written, &given)
	for i, item := range given {
		var named struct{ Type, ID, Role string }
		if f.decode(fmt.Sprintf("input[%d]", i), item, &named); f.err != nil {
			return nil
		} else if named.Type == "item_reference" || named.Type+named.Role == "" && named.ID != "" {
			recall(fmt.Sprintf("input[%d].id", i), named.ID)
		} else {
			items = append(items, item)
		}
	}
	return items
}

func (t *turn) readItem(f *fields, param string, written json.RawMessage) {
	var item struct {
		Type, Role, Name, Namespace                string
		CallID                                     string `json:"call_id"`
		Content, Summary, Output, Arguments, Input json.RawMessage
	}
	f.decode(param, written, &item)
	called := func(arguments string) {
		t.add(f, text.Message{Role: "assistant", ToolCalls: []text.ToolCall{{ID: item.CallID, Name: qualified(item.Namespace, item.Name), Arguments: arguments}}})
	}
	switch item.Type {
	case "", "message":
		if item.Role == "tool" {
			f.invalid(param+".role", "a tool's result is an item of type function_call_output")
		}
		t.add(f, text.Message{Role: readRole(f, param, item.Role), Content: readContent(f, param+".content", item.Content, false)})
	case "reasoning":
		if thought := cmp.Or(readContent(f, param+".content", item.Content, false), readContent(f, param+".summary", item.Summary, false)); thought != "" {
			t.add(f, text.Message{Role: "assistant", Reasoning: thought})
		}
	case "function_call":
		called(readArguments(item.Arguments))
	case "custom_tool_call":
		called(string(marshal(object{"input": item.Input})))
	case "function_call_output", "custom_tool_call_output":
		t.add(f, text.Message{Role: "tool", ToolCallID: item.CallID, Content: readContent(f, param+".output", item.Output, true)})
	default:
		f.unsupported(param+".type", fmt.Sprintf("it is %.40q, and the model reads only messages, reasoning, and calls to your own tools", item.Type))
	}
}

// qualified is the name by which the model knows a tool.
func qualified(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "." + name
}

// A responseTool is a function, a custom tool, or a namespace of them. The model sees a custom tool as a function of one string.
type responseTool struct {
	function
	Type      string `json:"type"`
	Namespace string `json:"namespace"`
	Format    struct{ Definition string }
	Tools     []responseTool
}

var customParameters = json.RawMessage(`{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`)

func (s *responseShape) readTools(f *fields, box *toolbox) {
	var list []json.RawMessage
	f.take("tools", &list)
	f.take("parallel_tool_calls", &box.several)
	offered := []json.RawMessage{}
	s.tools = map[string]responseTool{}
	for i, written := range list {
		var given responseTool
		param := fmt.Sprintf("tools[%d]", i)
		if f.decode(param, written, &given); f.err != nil || isWebSearch(given.Type) {
			continue
		}
		members, namespace := []responseTool{given}, ""
		if offered = append(offered, written); given.Type == "namespace" {
			members, namespace = given.Tools, given.Name
		}
		for _, t := range members {
			shown := t.function
			switch t.Namespace, shown.Name = namespace, qualified(namespace, t.Name); t.Type {
			case "function":
			case "custom":
				shown.Parameters, shown.Strict = customParameters, true
				if t.Format.Definition != "" {
					shown.Description += "\nThe input follows this grammar:\n" + t.Format.Definition
				}
			default:
				f.unsupported(param+".type", "only tools of type function, custom and namespace can be called")
			}
			box.addFunction(f, param, shown)
			s.tools[shown.Name] = t
		}
	}
	s.echoed["tools"] = offered

	var choice struct {
		responseTool
		Mode string
	}
	switch mode := readMode(f, &choice); {
	case mode != "":
		box.choose(f, mode, nil)
	case choice.Type == "function" || choice.Type == "custom":
		box.force(f, qualified(choice.Namespace, choice.Name))
	case choice.Type == "allowed_tools":
		names := []string{}
		for _, t := range choice.Tools {
			names = append(names, qualified(t.Namespace, t.Name))
		}
		box.choose(f, choice.Mode, names)
	default:
		f.unsupported("tool_choice.type", "use function, custom or allowed_tools")
	}
}
