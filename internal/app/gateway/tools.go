package gateway

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/grammar"
)

const maxTools = 128

var toolName = regexp.MustCompile(`^[\w.:-]{1,128}$`)

// A tool has the form of /v1/chat/completions, which is what templates take.
type tool struct {
	Type     string   `json:"type"`
	Function function `json:"function"`
	// enforced is the schema that its arguments are kept to.
	enforced json.RawMessage
}

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

// A toolbox is the tools that the model is shown, and what it may do with them.
type toolbox struct {
	shown           []json.RawMessage
	callable        []tool
	forced, several bool
}

// isWebSearch names the one kind of hosted tool that is left out, and not refused, since Codex offers it unasked.
func isWebSearch(kind string) bool { return strings.HasPrefix(kind, "web_search") }

func (box *toolbox) addFunction(f *fields, param string, given function) {
	if isAbsent(given.Parameters) {
		given.Parameters = noParameters
	}
	t := tool{Type: "function", Function: given}
	given.Strict = false // That is not for the model.
	box.add(f, param, t, marshal(tool{Type: t.Type, Function: given}))
}

func (box *toolbox) add(f *fields, param string, t tool, shown json.RawMessage) {
	switch {
	case f.err != nil:
	case len(box.shown) == maxTools:
		f.invalid("tools", "a request has at most %d tools", maxTools)
	case !toolName.MatchString(t.Function.Name) || box.has(t.Function.Name):
		f.invalid(param+".name", "each tool needs a name of its own, of up to 128 letters, digits, underscores, dots and dashes")
	default:
		t.enforced = readParameters(f, param+".parameters", t)
		box.shown, box.callable = append(box.shown, shown), append(box.callable, t)
	}
}

func (box *toolbox) has(name string) bool {
	return slices.ContainsFunc(box.callable, func(t tool) bool { return t.Function.Name == name })
}

var noParameters = json.RawMessage(`{"type":"object","properties":{}}`)

// readParameters returns a schema of an object that can be enforced. Only a strict tool is promised all of its own.
func readParameters(f *fields, param string, t tool) json.RawMessage {
	var keywords map[string]any
	schema := t.Function.Parameters
	if isAbsent(schema) || !f.decode(param, schema, &keywords) || len(keywords) == 0 {
		return noParameters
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

// readMode returns tool_choice if it is a word, and otherwise decodes it.
func readMode(f *fields, choice any) (mode string) {
	var written json.RawMessage
	switch {
	case !f.take("tool_choice", &written):
		return "auto"
	case written[0] == '"':
		f.decode("tool_choice", written, &mode)
	default:
		f.decode("tool_choice", written, choice)
	}
	return mode
}

func (box *toolbox) force(f *fields, name string) {
	box.several = false
	box.choose(f, "required", []string{name})
}

// choose leaves only the named tools callable, unless names is nil.
func (box *toolbox) choose(f *fields, mode string, names []string) {
	for _, name := range names {
		if !box.has(name) {
			f.invalid("tool_choice", "tool_choice names %.128q, which is not in tools", name)
			return
		}
	}
	box.callable = slices.DeleteFunc(box.callable, func(t tool) bool { return names != nil && !slices.Contains(names, t.Function.Name) })
	switch box.forced = mode == "required"; {
	case mode == "none":
		*box = toolbox{}
	case mode != "auto" && !box.forced:
		f.invalid("tool_choice", "tool_choice is %.40q, and must be none, auto, required or an object", mode)
	case box.forced && len(box.callable) == 0:
		f.invalid("tool_choice", "tool_choice requires a call, and there is no tool to call")
	}
}
