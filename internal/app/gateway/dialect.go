package gateway

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text"
)

// Mistral's templates take only ids of this length.
const callIDLength = 9

// A dialect is how a family of models writes tool calls:
//
//	mark opener NAME middle ARGUMENTS (between NAME middle ARGUMENTS)... end
type dialect struct {
	// mark ends the words before a call. Without one, a call is the whole answer.
	mark    string
	openers []string
	middle  string
	// between is empty if an answer has only one call.
	between, end string
	// sign is what the template writes for an earlier call to "probe".
	sign     string
	shortIDs bool
}

var hermes = &dialect{
	mark: "<tool_call>", openers: []string{"\n{\"name\": \""}, middle: `", "arguments":`,
	between: "}\n</tool_call>\n<tool_call>\n{\"name\": \"", end: "}\n</tool_call>",
	sign: "<tool_call>\n{\"name\": \"probe\", \"arguments\"",
}

var dialects = []*dialect{
	hermes, // and Qwen
	{ // Llama 3
		openers: []string{`{"name": "`, `<|python_tag|>{"name": "`, `{"type": "function", "name": "`, `<|python_tag|>{"type": "function", "name": "`},
		middle:  `", "parameters":`, end: "}", sign: `{"name": "probe", "parameters": {"a": "b"}`,
	},
	{mark: "[TOOL_CALLS]", openers: []string{`[{"name": "`}, middle: `", "arguments":`, between: `}, {"name": "`, end: "}]", sign: `[TOOL_CALLS][{"name": "probe"`, shortIDs: true},
	{mark: "[TOOL_CALLS]", openers: []string{` [{"name": "`}, middle: `", "arguments":`, between: `}, {"name": "`, end: "}]", sign: `[TOOL_CALLS] [{"name": "probe"`, shortIDs: true},
	{mark: "[TOOL_CALLS]", openers: []string{""}, middle: "[ARGS]", between: "[TOOL_CALLS]", sign: "[TOOL_CALLS]probe[", shortIDs: true},
}

// findDialect has the template write a call.
func findDialect(codec *text.Codec) *dialect {
	const id = "123456789"
	written, _ := codec.Render(text.Chat{ // A failure shows no sign.
		Messages: []text.Message{
			{Role: "user", Content: "Hello"},
			{Role: "assistant", ToolCalls: []text.ToolCall{{ID: id, Name: "probe", Arguments: `{"a": "b"}`}}},
			{Role: "tool", Content: "Done", ToolCallID: id},
		},
		Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "probe", "description": "A tool",
			"parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "A word"}}}}}`)},
	}, time.Time{})
	for _, d := range dialects {
		if strings.Contains(written, d.sign) && codec.UsesTools() {
			return d
		}
	}
	return nil
}

func (d *dialect) spell(name, arguments string) string {
	return d.mark + d.openers[0] + name + d.middle + " " + arguments + d.end
}

// heads returns what comes before a call's arguments, for each lead and, within that, each tool.
func (d *dialect) heads(tools []tool, prefix string, leads ...string) (heads []string) {
	for _, lead := range leads {
		for _, t := range tools {
			heads = append(heads, prefix+lead+t.Function.Name+d.middle)
		}
	}
	return heads
}

// grammar allows calls to the box's tools and, unless one is forced, an answer in words or by the schema.
func (d *dialect) grammar(box toolbox, schema json.RawMessage) *grammar.Spec {
	spec := &grammar.Spec{}
	add := func(step grammar.Step) []int {
		spec.Steps = append(spec.Steps, step)
		return []int{len(spec.Steps) - 1}
	}
	literal := func(text string, next []int) []int {
		if text == "" {
			return next
		}
		return add(grammar.Step{Text: text, Next: next})
	}
	var names, arguments, opened []int
	for _, t := range box.callable {
		step := add(grammar.Step{Schema: t.Function.Parameters})
		arguments, names = append(arguments, step...), append(names, literal(t.Function.Name+d.middle, step)...)
	}
	end := []int{grammar.End}
	afterCall := literal(d.end, end)
	if box.several && d.between != "" {
		afterCall = append(afterCall, literal(d.between, names)...)
	}
	for _, step := range arguments {
		spec.Steps[step].Next = afterCall
	}
	for _, opener := range d.openers {
		opened = append(opened, literal(opener, names)...)
	}
	switch {
	case box.forced:
		spec.First = literal(d.mark, opened)
	case schema != nil:
		spec.First = append(add(grammar.Step{Schema: schema, Next: end}), literal(d.mark, opened)...)
	case d.mark != "":
		spec.First = add(grammar.Step{Until: d.mark, Next: opened})
	default:
		spec.First = append(add(grammar.Step{Unless: d.heads(box.callable, "", d.openers...)}), opened...)
	}
	return spec
}
