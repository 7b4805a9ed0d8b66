package gateway

import (
	"crypto/rand"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/model/text"
)

// A call is a tool call or, without an id and a name, more of one's arguments.
type call struct {
	index               int
	id, name, arguments string
}

// An argumentsReader turns one call's arguments into JSON, as they arrive.
type argumentsReader interface {
	read(piece string) (written, rest string, ended bool)
}

// A callReader splits an answer that follows a dialect's grammar into words and calls, as it arrives. Markers come flagged.
type callReader struct {
	dialect *dialect
	tools   []tool
	flag    func(string) string
	// heads finds the next call. named has the tool of each of its marks, or nil where the name comes last.
	heads client.Cutter
	named []*tool
	// atStart says that a call comes first or not at all, and onlyWords that it did not.
	atStart, onlyWords bool
	space              string // at the end of the words, which is dropped if a call follows
	begun, calls       int

	arguments argumentsReader // nil between calls
	// unnamed holds the arguments of a call whose name has yet to come.
	unnamed *strings.Builder
}

// reader takes isJSON for an answer whose strings may hold anything.
func (d *dialect) reader(tools []tool, isJSON bool, flag func(string) string) *callReader {
	r := &callReader{dialect: d, tools: tools, flag: flag, atStart: isJSON || d.atStart}
	r.awaitHead(product(d.marks, d.openers))
	return r
}

func (r *callReader) await(t *tool, marks ...string) {
	for _, mark := range marks {
		r.heads.Marks, r.named = append(r.heads.Marks, r.flag(mark)), append(r.named, t)
	}
}

func (r *callReader) awaitHead(leads []string) {
	r.heads.Marks, r.named = nil, nil
	for i, t := range r.tools {
		r.await(&r.tools[i], product(leads, r.dialect.headsOf(t.Function.Name))...)
	}
	if r.dialect.nameLast {
		r.await(nil, product(leads, []string{argumentsFirst})...)
	}
}

func (r *callReader) awaitName() {
	r.heads.Marks, r.named = nil, nil
	for i, t := range r.tools {
		r.await(&r.tools[i], trailingName.before+t.Function.Name+trailingName.after)
	}
}

// madeCalls reports whether the answer has calls, all of them whole.
func (r *callReader) madeCalls() bool { return r.calls > 0 && r.calls == r.begun && r.arguments == nil }

func (r *callReader) push(piece string) (d delta) {
	for piece != "" {
		var more delta
		switch {
		case r.onlyWords:
			more.text, piece = []byte(text.Unflag(piece)), ""
		case r.arguments != nil:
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
	switch {
	case r.begun > 0 || before == "":
	case r.atStart:
		if r.onlyWords = true; head >= 0 {
			rest = r.heads.Marks[head] + rest
		}
		return d, before + r.heads.Flush() + rest
	default:
		words := r.space + text.Unflag(before)
		d.text = []byte(strings.TrimRight(words, " \n"))
		r.space = words[len(d.text):]
	}
	if head < 0 {
		return d, rest
	}
	t := r.named[head]
	if t == nil {
		r.begun, r.arguments, r.unnamed = r.begun+1, &jsonReader{}, &strings.Builder{}
		r.awaitName()
		return d, rest
	}
	c := call{index: r.calls, id: rand.Text()[:callIDLength], name: t.Function.Name}
	switch {
	case r.unnamed != nil:
		c.arguments, r.unnamed = r.unnamed.String(), nil
	case r.dialect.tags != nil:
		r.arguments = newTagReader(r.dialect.tags, t.Function.Parameters)
	default:
		r.arguments = &jsonReader{}
	}
	r.calls++
	r.begun, d.calls = r.calls, []call{c}
	r.awaitHead([]string{r.dialect.between})
	return d, rest
}

func (r *callReader) readArguments(piece string) (d delta, rest string) {
	written, rest, ended := r.arguments.read(piece)
	if written = text.Unflag(written); r.unnamed != nil {
		r.unnamed.WriteString(written)
	} else if written != "" {
		d.calls = []call{{index: r.calls - 1, arguments: written}}
	}
	if ended {
		r.arguments = nil
	}
	return d, rest
}

// flush returns words that were held back because a call might have followed. After a marker, one had begun.
func (r *callReader) flush() (d delta) {
	if held := r.heads.Flush(); r.begun == 0 && !strings.Contains(held, text.Flag) {
		d.text = []byte(r.space + held)
	}
	return d
}
