package gateway

import (
	"crypto/rand"
	"strings"

	"github.com/gimbal/gimbal/client"
)

// A call is a tool call or, without an id and a name, more of one's arguments.
type call struct {
	index               int
	id, name, arguments string
}

// A callReader splits an answer that follows a dialect's grammar into words and calls, as it arrives.
type callReader struct {
	dialect *dialect
	tools   []tool
	heads   client.Cutter
	// atStart says that a call comes first or not at all, and onlyWords that it did not.
	atStart, onlyWords bool
	calls              int

	inArguments       bool
	depth             int
	inString, escaped bool
}

// reader takes isJSON for an answer whose strings may hold anything.
func (d *dialect) reader(tools []tool, isJSON bool) *callReader {
	return &callReader{dialect: d, tools: tools, heads: client.Cutter{Marks: d.heads(tools, d.mark, d.openers...)}, atStart: isJSON || d.mark == ""}
}

func (r *callReader) push(piece string) (d delta) {
	for piece != "" {
		var more delta
		switch {
		case r.onlyWords:
			more.text, piece = []byte(piece), ""
		case r.inArguments:
			more, piece = r.readArguments(piece)
		default:
			more, piece = r.findCall(piece)
		}
		d.add(more)
	}
	return d
}

func (r *callReader) findCall(piece string) (d delta, rest string) {
	before, head, rest := r.heads.Push(piece)
	if r.calls == 0 && before != "" {
		if d.text = []byte(before); r.atStart {
			if r.onlyWords = true; head >= 0 {
				rest = r.heads.Marks[head] + rest
			}
			return d, r.heads.Flush() + rest
		}
	}
	if head >= 0 {
		d.calls = []call{{index: r.calls, id: rand.Text()[:callIDLength], name: r.tools[head%len(r.tools)].Function.Name}}
		r.calls, r.inArguments = r.calls+1, true
		r.heads.Marks = r.dialect.heads(r.tools, "", r.dialect.between)
	}
	return d, rest
}

// readArguments reads to the end of a JSON object.
func (r *callReader) readArguments(piece string) (d delta, rest string) {
	if r.depth == 0 {
		piece = strings.TrimLeft(piece, " ")
	}
	end := 0
	for ; end < len(piece) && r.inArguments; end++ {
		switch b := piece[end]; {
		case r.escaped:
			r.escaped = false
		case b == '"':
			r.inString = !r.inString
		case r.inString:
			r.escaped = b == '\\'
		case b == '{':
			r.depth++
		case b == '}':
			r.depth--
			r.inArguments = r.depth > 0
		}
	}
	if end > 0 {
		d.calls = []call{{index: r.calls - 1, arguments: piece[:end]}}
	}
	return d, piece[end:]
}

// flush returns words that were held back because a call might have followed.
func (r *callReader) flush() (d delta) {
	if r.calls == 0 {
		d.text = []byte(r.heads.Flush())
	}
	return d
}
