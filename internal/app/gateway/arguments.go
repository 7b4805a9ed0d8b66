package gateway

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text/template"
)

// A jsonReader follows JSON to the end of its first object.
type jsonReader struct {
	open              []byte // the brackets that would close it, the innermost last
	inString, escaped bool
}

func (r *jsonReader) step(b byte) (ended bool) {
	switch {
	case r.escaped:
		r.escaped = false
	case b == '"':
		r.inString = !r.inString
	case r.inString:
		r.escaped = b == '\\'
	case b == '{':
		r.open = append(r.open, '}')
	case b == '[':
		r.open = append(r.open, ']')
	case b == '}' || b == ']':
		r.open = r.open[:max(len(r.open)-1, 0)]
		return len(r.open) == 0
	}
	return false
}

func (r *jsonReader) read(piece string) (written, rest string, ended bool) {
	if r.open == nil {
		piece = strings.TrimLeft(piece, " ")
	}
	end := 0
	for ; end < len(piece) && !ended; end++ {
		ended = r.step(piece[end])
	}
	return piece[:end], piece[end:], ended
}

// closers returns what would close all that is open.
func (r *jsonReader) closers() string {
	closers := slices.Clone(r.open)
	if r.inString {
		closers = append(closers, '"')
	}
	slices.Reverse(closers)
	return string(closers)
}

// asObject returns arguments that a template can take. Those that were cut short are closed, less any last part that makes no sense.
func asObject(arguments string) string {
	isObject := func(s string) bool {
		_, err := template.FromJSON([]byte(s))
		return err == nil && s[0] == '{'
	}
	if arguments = strings.TrimSpace(arguments); arguments == "" {
		return "{}"
	} else if isObject(arguments) {
		return arguments
	}
	var r jsonReader
	lastPart := 0
	for i, b := range []byte(arguments) {
		if r.step(b); !r.inString && b == ',' {
			lastPart = i
		} else if !r.inString && (b == '{' || b == '[') {
			lastPart = i + 1
		}
	}
	var before jsonReader
	for _, b := range []byte(arguments[:lastPart]) {
		before.step(b)
	}
	for _, closed := range []string{arguments + r.closers(), arguments[:lastPart] + before.closers()} {
		if len(r.open) > 0 && isObject(closed) {
			return closed
		}
	}
	return `{"arguments": "` + escape(arguments) + `"}`
}

// escape writes part of a JSON string. The part may end inside a character.
func escape(part string) string {
	var out strings.Builder
	for _, b := range []byte(part) {
		if short := strings.IndexByte("\"\\\n\r\t", b); short >= 0 {
			out.WriteString(`\` + `"\nrt`[short:short+1])
		} else if b < ' ' {
			fmt.Fprintf(&out, `\u%04x`, b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// A tagReader reads arguments in tags, where only the tool's schema says whether 1 is a number or a string.
type tagReader struct {
	tags   *grammar.Tags
	schema map[string]any
	marks  client.Cutter
	// inKey and inValue are both false between two parameters.
	inKey, inValue, hasKeys bool
	types                   map[string]bool // of the value
	held                    strings.Builder // a key, or a value that may not be a string
}

func newTagReader(tags *grammar.Tags, schema json.RawMessage) *tagReader {
	r := &tagReader{tags: tags, marks: client.Cutter{Marks: []string{tags.Open, tags.End}}}
	_ = json.Unmarshal(schema, &r.schema) // Without one, each value is what it looks like.
	return r
}

func (r *tagReader) isString() bool { return len(r.types) == 1 && r.types["string"] }

func (r *tagReader) read(piece string) (written, rest string, ended bool) {
	before, mark, rest := r.marks.Push(piece)
	if r.inValue && r.isString() {
		written = escape(before)
	} else if r.inKey || r.inValue {
		r.held.WriteString(before)
	}
	if mark < 0 {
		return written, "", false
	}
	held := r.held.String()
	switch r.held.Reset(); {
	case r.inKey:
		r.inKey, r.inValue, r.marks.Marks, r.types = false, true, []string{r.tags.Close}, map[string]bool{}
		properties, _ := r.schema["properties"].(map[string]any)
		if schema, named := properties[held]; named {
			r.addTypes(schema, map[string]bool{})
		} else {
			r.addTypes(r.schema["additionalProperties"], map[string]bool{})
		}
		if written = `{"`; r.hasKeys {
			written = `, "`
		}
		if written, r.hasKeys = written+escape(held)+`": `, true; r.isString() {
			written += `"`
		}
	case r.inValue && r.isString():
		written, r.inValue, r.marks.Marks = written+`"`, false, []string{r.tags.Open, r.tags.End}
	case r.inValue:
		written, r.inValue, r.marks.Marks = r.typed(held), false, []string{r.tags.Open, r.tags.End}
	case mark == 0:
		r.inKey, r.marks.Marks = true, []string{r.tags.Opened}
	case r.hasKeys:
		return "}", rest, true
	default:
		return "{}", rest, true
	}
	return written, rest, false
}

// Templates print these as Python does, and so models write them.
var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

func (r *tagReader) typed(written string) string {
	word := strings.TrimSpace(written)
	if inJSON, ok := pythonWords[word]; ok {
		word = inJSON
	}
	var value any
	if json.Unmarshal([]byte(word), &value) == nil && typeOf(value) != "string" && (!r.types["string"] || r.types[typeOf(value)]) {
		return word
	}
	return `"` + escape(written) + `"`
}

// addTypes follows each reference once.
func (r *tagReader) addTypes(schema any, followed map[string]bool) {
	keywords, _ := schema.(map[string]any)
	list := func(keyword string) []any {
		if many, isList := keywords[keyword].([]any); isList || keywords[keyword] == nil {
			return many
		}
		return []any{keywords[keyword]}
	}
	for _, name := range list("type") {
		r.types[strings.Replace(fmt.Sprint(name), "integer", "number", 1)] = true
	}
	for _, value := range list("enum") {
		r.types[typeOf(value)] = true
	}
	if value, ok := keywords["const"]; ok {
		r.types[typeOf(value)] = true
	}
	if keywords["nullable"] == true {
		r.types["null"] = true
	}
	for _, choice := range slices.Concat(list("anyOf"), list("oneOf"), list("allOf")) {
		r.addTypes(choice, followed)
	}
	if reference, ok := keywords["$ref"].(string); ok && !followed[reference] {
		followed[reference] = true
		var target any = r.schema
		for _, part := range strings.Split(reference, "/")[1:] {
			within, _ := target.(map[string]any)
			target = within[part]
		}
		r.addTypes(target, followed)
	}
}

func typeOf(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case float64:
		return "number"
	case string:
		return "string"
	case []any:
		return "array"
	}
	return "object"
}
