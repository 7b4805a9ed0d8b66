package gateway

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text"
)

const maxTools = 128

var toolName = regexp.MustCompile(`^[\w.:-]{1,128}$`)

type tool struct {
	Type     string `json:"type"`
	Function struct {
		Name       string          `json:"name"`
		Parameters json.RawMessage `json:"parameters"`
		Strict     bool            `json:"strict"`
	} `json:"function"`
}

// A toolbox is the tools that the model is shown, and what it may do with them.
type toolbox struct {
	shown           []json.RawMessage
	callable        []tool
	forced, several bool
}

func readTools(f *fields) toolbox {
	box := toolbox{several: true}
	f.take("parallel_tool_calls", &box.several)
	if f.take("tools", &box.shown); len(box.shown) > maxTools {
		f.invalid("tools", "a request has at most %d tools", maxTools)
		return toolbox{}
	}
	for i, written := range box.shown {
		var t tool
		param := fmt.Sprintf("tools[%d]", i)
		switch f.decode(param, written, &t); {
		case t.Type != "function":
			f.unsupported(param+".type", "only tools of type function can be called")
		case !toolName.MatchString(t.Function.Name) || hasTool(box.callable, t):
			f.invalid(param+".function.name", "each tool needs a name of its own, of up to 128 letters, digits, underscores, dots and dashes")
		}
		t.Function.Parameters = readParameters(f, param+".function.parameters", t)
		box.callable = append(box.callable, t)
	}
	box.choose(f)
	return box
}

func hasTool(tools []tool, t tool) bool {
	return slices.ContainsFunc(tools, func(other tool) bool { return other.Function.Name == t.Function.Name })
}

// readParameters returns a schema of an object that can be enforced. Only a strict tool is promised all of its own.
func readParameters(f *fields, param string, t tool) json.RawMessage {
	var keywords map[string]any
	schema := t.Function.Parameters
	if isAbsent(schema) || !f.decode(param, schema, &keywords) || len(keywords) == 0 {
		return json.RawMessage(`{"type":"object","properties":{}}`)
	}
	if schema = compact(schema); keywords["type"] == nil {
		schema = append([]byte(`{"type":"object",`), schema[1:]...)
	} else if keywords["type"] != "object" {
		f.invalid(param, `%s must be a schema of type "object"`, param)
	}
	if err := grammar.JSON(schema).Check(); err != nil {
		if t.Function.Strict {
			f.fail("invalid_function_parameters", param, "%s: %v", param, err)
		}
		return anyObject
	}
	return schema
}

func (box *toolbox) choose(f *fields) {
	var written json.RawMessage
	var choice struct {
		tool
		Allowed struct {
			Mode  string `json:"mode"`
			Tools []tool `json:"tools"`
		} `json:"allowed_tools"`
	}
	mode, named := "auto", box.callable
	switch {
	case !f.take("tool_choice", &written):
	case written[0] == '"':
		f.decode("tool_choice", written, &mode)
	case !f.decode("tool_choice", written, &choice):
	case choice.Type == "function":
		mode, named, box.several = "required", []tool{choice.tool}, false
	case choice.Type == "allowed_tools":
		mode, named = choice.Allowed.Mode, choice.Allowed.Tools
	default:
		f.unsupported("tool_choice.type", "use function or allowed_tools")
	}
	for _, t := range named {
		if !hasTool(box.callable, t) {
			f.invalid("tool_choice", "tool_choice names %.128q, which is not in tools", t.Function.Name)
		}
	}
	box.callable = slices.DeleteFunc(slices.Clone(box.callable), func(t tool) bool { return !hasTool(named, t) })
	switch box.forced = mode == "required"; {
	case mode == "none":
		*box = toolbox{}
	case mode != "auto" && !box.forced:
		f.invalid("tool_choice", "tool_choice is %.40q, and must be none, auto, required or an object", mode)
	case box.forced && len(box.callable) == 0:
		f.invalid("tool_choice", "tool_choice requires a call, and there is no tool to call")
	}
}

// offerTools shows the model its tools, and keeps its calls to a form that can be read back. schema is that of an answer in words.
func (g *gateway) offerTools(f *fields, j *job, chat *text.Chat, box toolbox, schema json.RawMessage) {
	native, last := g.dialect(), len(chat.Messages)-1
	if !g.Codec.UsesTools() && !box.forced && last >= 0 && chat.Messages[last].Role == "tool" {
		box = toolbox{} // An untrained model would copy its earlier call, and an agent would loop for ever.
	}
	if native == nil {
		explainTools(chat, box.shown)
	} else if chat.Tools = box.shown; native.shortIDs {
		shortenIDs(chat.Messages)
	}
	if len(box.callable) == 0 {
		return
	}
	for i, t := range box.callable {
		// A schema fixes the order of arguments, which can cost an optional one. A model that knows tools is better without.
		if native != nil && !box.forced && !t.Function.Strict {
			box.callable[i].Function.Parameters = anyObject
		}
	}
	d := cmp.Or(native, hermes)
	j.question.Grammar = d.grammar(box, schema)
	if err := j.question.Grammar.Check(); err != nil {
		f.invalid("tools", "tools: %v", err)
	}
	j.newCallReader = func() *callReader { return d.reader(box.callable, schema != nil) }
}

// explainTools does in plain messages what a template that knows tools would do.
func explainTools(chat *text.Chat, tools []json.RawMessage) {
	var messages []text.Message
	var lines [][]string // of each message
	for i, m := range chat.Messages {
		written := []string{m.Content}
		if m.Role == "tool" {
			m, written[0] = text.Message{Role: "user"}, "The tool returned: "+m.Content
			if i > 0 && chat.Messages[i-1].Role == "tool" { // Many templates insist that turns alternate.
				lines[len(lines)-1] = append(lines[len(lines)-1], written[0])
				continue
			}
		}
		if len(m.ToolCalls) > 0 {
			written = slices.DeleteFunc([]string{strings.TrimSpace(m.Content)}, func(s string) bool { return s == "" })
		}
		for _, call := range m.ToolCalls {
			if len(tools) > 0 {
				written = append(written, hermes.spell(call.Name, cmp.Or(call.Arguments, "{}")))
			} else { // A copy of that form would not be read as a call.
				written = append(written, fmt.Sprintf("I will ask %s about %s.", call.Name, cmp.Or(call.Arguments, "it")))
			}
		}
		m.ToolCalls = nil
		messages, lines = append(messages, m), append(lines, written)
	}
	for i := range messages {
		messages[i].Content = strings.Join(lines[i], "\n")
	}
	if chat.Messages = messages; len(tools) > 0 {
		list := "You can use these tools:\n"
		for _, t := range tools {
			list += string(compact(t)) + "\n"
		}
		instruct(chat, list+"To use one, answer in this form:\n"+hermes.spell("TOOL", `{"ARGUMENT": "VALUE"}`))
	}
}

// shortenIDs keeps a chat that began with another model acceptable.
func shortenIDs(messages []text.Message) {
	shorten := func(id *string) {
		if *id != "" && len(*id) != callIDLength {
			*id = fmt.Sprintf("%x", sha256.Sum256([]byte(*id)))[:callIDLength]
		}
	}
	for i, m := range messages {
		shorten(&messages[i].ToolCallID)
		for k := range m.ToolCalls {
			shorten(&m.ToolCalls[k].ID)
		}
	}
}
