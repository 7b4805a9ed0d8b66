// Package template renders the subset of Jinja that chat templates use, with
// the settings of transformers: trim_blocks, lstrip_blocks, loop controls,
// raise_exception, strftime_now and its tojson.
//
// Templates come from strangers. They can reach nothing but their variables,
// and one budget bounds both their time and their memory.
package template

import (
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const (
	maxSourceBytes = 256 << 10
	maxOutputBytes = 8 << 20
	maxDepth       = 500 // of syntax, calls and values

	// The budget is in bytes made or read, and other work is priced to match.
	budget   = 256 << 20
	stepCost = 64
	itemCost = 32
)

// Template is safe for concurrent use.
type Template struct{ body statement }

// Parse compiles a template.
func Parse(source string) (_ *Template, err error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("it is over the limit of %d KiB", maxSourceBytes>>10)
	}
	defer catch(&err)
	p := &parser{tokens: lex(source)}
	body, _ := p.body()
	return &Template{body}, nil
}

// Render runs the template. Variables hold nil, bool, int, float64, origin.Text, []any or *Dict, and a string
// stands for a caller's text. isMarker says which words the template cannot find in such text.
func (t *Template) Render(variables map[string]any, now time.Time, isMarker func(string) bool) (_ origin.Text, err error) {
	defer catch(&err)
	r := &run{left: budget, isMarker: isMarker, scope: &scope{names: globals(now)}}
	for name, value := range variables {
		r.scope.names[name] = imported(value)
	}
	return r.capture(t.body), nil
}

// failure unwinds the parser or a run, as far as catch.
type failure struct{ error }

func fail(format string, args ...any) { panic(failed(format, args...)) }

func failed(format string, args ...any) failure { return failure{fmt.Errorf(format, args...)} }

func catch(err *error) {
	switch caught := recover().(type) {
	case nil:
	case failure:
		*err = caught.error
	default:
		panic(caught)
	}
}

// Parsing compiles a template to closures of these two types.
type (
	expression func(*run) any
	statement  func(*run) jump
)

type jump int

const (
	onward jump = iota
	breakLoop
	continueLoop
)

type scope struct {
	names  map[string]any
	parent *scope
}

// run is the state of one Render.
type run struct {
	scope    *scope
	isMarker func(string) bool
	out      *origin.Builder
	left     int
	depth    int
}

func (r *run) spend(cost int) { r.spendEach(1, cost) }

func (r *run) spendEach(count, cost int) {
	if cost > 0 && count > r.left/cost {
		fail("it needs too much time or memory")
	}
	r.left -= count * cost
}

func (r *run) enter() {
	r.spend(stepCost)
	if r.depth++; r.depth > maxDepth {
		fail("it nests more than %d deep", maxDepth)
	}
}

func (r *run) leave() { r.depth-- }

func (r *run) eval(e expression) any {
	r.enter()
	defer r.leave()
	return e(r)
}

func (r *run) lookup(name string) any {
	for s := r.scope; s != nil; s = s.parent {
		r.spend(len(name))
		if value, ok := s.names[name]; ok {
			return value
		}
	}
	return undefined{name}
}

// within runs do in a new scope inside parent.
func (r *run) within(parent *scope, do func()) {
	r.spend(4 * stepCost)
	outer := r.scope
	r.scope = &scope{names: map[string]any{}, parent: parent}
	do()
	r.scope = outer
}

func (r *run) writeData(text string) { r.write(origin.Given(text)) }

func (r *run) write(text origin.Text) {
	r.spend(text.Len())
	if r.out.Len()+text.Len() > maxOutputBytes {
		fail("it writes more than %d MiB", maxOutputBytes>>20)
	}
	r.out.Add(text)
}

// capture returns what body writes.
func (r *run) capture(body statement) origin.Text {
	outer, inner := r.out, &origin.Builder{}
	r.out = inner
	body(r)
	r.out = outer
	return inner.Text()
}
