package gateway

import (
	"slices"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// Mistral's templates take only ids of this length.
const callIDLength = 9

// A dialect is how a family of models writes tool calls:
//
//	mark opener CALL (between CALL)... end
//
// where a CALL is a head with the tool's name in it, the arguments, and closer. Earlier calls are written with the first of each list.
type dialect struct {
	name string
	// signs are what a template of the family writes in a chat with a call to "probe". One is enough.
	signs []string

	// marks end the words before a call.
	marks, openers []string
	heads          []head
	// between is empty if an answer has only one call.
	closer, between, end string
	// tags, unless nil, write the arguments in place of JSON.
	tags *grammar.Tags

	// atStart says that calls are the whole answer, and nameLast that a call may have its arguments first.
	atStart, nameLast bool
	// inSystem says that the template looks for the tools in the system message.
	inSystem, shortIDs bool
}

type head struct{ before, after string }

// The head and the tail of a call whose name comes last.
var (
	argumentsFirst = `{"arguments":`
	trailingName   = head{`, "name": "`, `"`}
)

var (
	jsonHeads = []head{{`{"name": "`, `", "arguments":`}}
	hermes    = dialect{
		name: "hermes", signs: []string{"<tool_call>\n{\"name\": \"probe\", \"arguments\"", "<tool_call>\n{\"name\": <function-name>, \"arguments\""},
		marks: []string{"<tool_call>"}, openers: []string{"\n"}, heads: jsonHeads, closer: "}", between: "\n</tool_call>\n<tool_call>\n", end: "\n</tool_call>",
	}
	// generic is explained to a model whose template has none of the dialects.
	generic = hermes.variant(func(d *dialect) { d.name = "generic" })

	mistral = dialect{
		name: "mistral", signs: []string{`[TOOL_CALLS][{"name": "probe"`}, shortIDs: true,
		marks: []string{"[TOOL_CALLS]"}, openers: []string{"["}, heads: jsonHeads, closer: "}", between: ", ", end: "]",
	}
	// Granite 3.1 is told to write <|tool_call|>, but was trained to spell <tool_call>, and to put the name last.
	granite = dialect{
		name: "granite", signs: []string{"<|start_of_role|>tools<|end_of_role|>"}, atStart: true, nameLast: true,
		marks: []string{"<tool_call>", "<|tool_call|>"}, openers: []string{"[", " ["}, heads: jsonHeads, closer: "}", between: ", ", end: "]",
	}
)

var dialects = []*dialect{
	hermes.variant(func(d *dialect) {
		d.name, d.signs = "qwen-xml", []string{"<tool_call>\n<function=probe>\n<parameter=a>\n"}
		d.heads, d.closer = []head{{"<function=", ">\n"}}, ""
		d.tags = &grammar.Tags{Open: "<parameter=", Opened: ">\n", Close: "\n</parameter>\n", End: "</function>"}
	}),
	&hermes, // and Qwen2.5, Qwen3, Granite 4 and SmolLM3
	{
		name: "llama3", signs: []string{`{"name": "probe", "parameters": {"a": "`}, atStart: true, marks: []string{""}, openers: []string{"", "<|python_tag|>"},
		heads: []head{{`{"name": "`, `", "parameters":`}, {`{"type": "function", "name": "`, `", "parameters":`}}, closer: "}",
	},
	&mistral,
	mistral.variant(func(d *dialect) { d.signs, d.openers = []string{`[TOOL_CALLS] [{"name": "probe"`}, []string{" ["} }),
	{
		name: "mistral", signs: []string{"[TOOL_CALLS]probe["}, shortIDs: true,
		marks: mistral.marks, openers: []string{""}, heads: []head{{"", "[ARGS]"}}, between: "[TOOL_CALLS]",
	},
	&granite,
	granite.variant(func(d *dialect) {
		d.signs, d.marks = []string{"<|start_of_role|>available_tools<|end_of_role|>"}, []string{"<|tool_call|>", "<tool_call>"}
	}),
	{
		name: "phi4", signs: []string{"<|/tool|>"}, inSystem: true,
		marks: []string{"<|tool_call|>"}, openers: []string{"["}, heads: jsonHeads, closer: "}", between: ", ", end: "]<|/tool_call|>",
	},
	{
		name: "harmony", signs: []string{"to=functions.probe<|channel|>commentary"}, marks: []string{""}, openers: []string{""},
		heads: []head{
			{" to=functions.", "<|channel|>commentary json<|message|>"},
			{" to=functions.", "<|channel|>commentary <|constrain|>json<|message|>"},
			{"<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"},
			{"<|channel|>commentary to=functions.", "<|constrain|>json<|message|>"},
			{"<|channel|>commentary to=functions.", " json<|message|>"},
		},
	},
}

func (d dialect) variant(change func(*dialect)) *dialect {
	change(&d)
	return &d
}

// words returns all that the dialect writes itself.
func (d *dialect) words() []string {
	return slices.Concat(d.marks, d.openers, d.headsOf("f"), []string{d.between, d.end})
}

func (d *dialect) headsOf(name string) (heads []string) {
	for _, h := range d.heads {
		heads = append(heads, h.before+name+h.after)
	}
	return heads
}

// product returns each of firsts followed by each of seconds.
func product(firsts, seconds []string) (all []string) {
	for _, first := range firsts {
		for _, second := range seconds {
			all = append(all, first+second)
		}
	}
	return all
}

// spell writes earlier calls, for a template that does not. It is not for a dialect with tags.
func (d *dialect) spell(calls ...call) origin.Text {
	var out origin.Builder
	lead := d.marks[0] + d.openers[0]
	for _, c := range calls {
		name, arguments, h := origin.Given(c.name), origin.Given(" "+c.arguments), d.heads[0]
		if d.nameLast {
			out.Add(origin.Concat(origin.Own(lead+argumentsFirst), arguments, origin.Own(trailingName.before), name, origin.Own(trailingName.after+d.closer)))
		} else {
			out.Add(origin.Concat(origin.Own(lead+h.before), name, origin.Own(h.after), arguments, origin.Own(d.closer)))
		}
		lead = d.between
	}
	out.Add(origin.Own(d.end))
	return out.Text()
}
