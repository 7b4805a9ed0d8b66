package template

import (
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

type parser struct {
	tokens []token // ends with an endToken, which is never consumed
	depth  int
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.tokens[0]
	if t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether these keywords and symbols come next.
func (p *parser) at(words ...string) bool {
	for i, word := range words {
		if t := p.tokens[i]; t.text != word || t.kind != nameToken && t.kind != symbolToken {
			return false
		}
	}
	return true
}

func (p *parser) accept(words ...string) bool {
	found := p.at(words...)
	if found {
		p.tokens = p.tokens[len(words):]
	}
	return found
}

func (p *parser) wanted(what string) failure {
	return failed("line %d: expected %s, not %.40q", p.peek().line, what, p.peek().text)
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		panic(p.wanted(word))
	}
}

func (p *parser) name() string {
	if p.peek().kind != nameToken {
		panic(p.wanted("a name"))
	}
	return p.next().text
}

func (p *parser) enter() {
	if p.depth++; p.depth > maxDepth {
		fail("line %d: it nests more than %d deep", p.peek().line, maxDepth)
	}
}

func (p *parser) leave() { p.depth-- }

// body parses up to one of the closing keywords, which it consumes and returns.
func (p *parser) body(closers ...string) (_ statement, closer string) {
	p.enter()
	defer p.leave()
	var steps []statement
	for closer == "" && p.peek().kind != endToken {
		switch t := p.next(); {
		case t.kind == textToken:
			text := origin.Own(t.text)
			steps = append(steps, func(r *run) jump { r.write(text); return onward })
		case t.text == "{{":
			value := p.tuple(p.expression)
			p.expect("}}")
			steps = append(steps, func(r *run) jump { r.write(r.str(r.eval(value))); return onward })
		case slices.Contains(closers, p.peek().text):
			closer = p.name()
		default:
			steps = append(steps, p.statement())
			p.expect("%}")
		}
	}
	if closer == "" && len(closers) > 0 {
		panic(p.wanted(strings.Join(closers, " or ")))
	}
	return sequence(steps), closer
}

func sequence(steps []statement) statement {
	return func(r *run) jump {
		r.enter()
		defer r.leave()
		for _, step := range steps {
			r.spend(itemCost)
			if j := step(r); j != onward {
				return j
			}
		}
		return onward
	}
}

// block finishes the current tag and parses the body after it.
func (p *parser) block(closers ...string) (statement, string) {
	p.accept(":")
	p.expect("%}")
	return p.body(closers...)
}

// statement parses from a tag's keyword to just before its last "%}".
func (p *parser) statement() statement {
	line := p.peek().line
	switch keyword := p.name(); keyword {
	case "if":
		return p.conditional()
	case "for":
		return p.loop()
	case "set":
		return p.assignment()
	case "macro":
		return p.macro()
	case "filter":
		value := p.filteredBlock(true, "endfilter")
		return func(r *run) jump { r.write(r.str(r.eval(value))); return onward }
	case "break":
		return func(*run) jump { return breakLoop }
	case "continue":
		return func(*run) jump { return continueLoop }
	case "generation": // marks the assistant's text for training
		body, _ := p.block("endgeneration")
		return body
	default:
		panic(failed("line %d: the tag %.40q is misplaced or not supported", line, keyword))
	}
}

func (p *parser) conditional() statement {
	p.enter()
	defer p.leave()
	condition := p.expression()
	then, closer := p.block("elif", "else", "endif")
	otherwise := sequence(nil)
	switch closer {
	case "elif":
		otherwise = p.conditional()
	case "else":
		otherwise, _ = p.block("endif")
	}
	return func(r *run) jump {
		if truthy(r.eval(condition)) {
			return then(r)
		}
		return otherwise(r)
	}
}

func (p *parser) targets() []string {
	bracketed := p.accept("(")
	names := []string{p.name()}
	for p.accept(",") {
		names = append(names, p.name())
	}
	if bracketed {
		p.expect(")")
	}
	return names
}

func (r *run) assign(names []string, value any) {
	values := []any{value}
	if len(names) > 1 {
		if values = r.items(value); len(values) != len(names) {
			fail("cannot unpack %d values into %d names", len(values), len(names))
		}
	}
	for i, name := range names {
		r.spend(itemCost + len(name))
		r.scope.names[name] = values[i]
	}
}

func (p *parser) assignment() statement {
	names, field := p.targets(), ""
	if p.accept(".") {
		field = p.name()
	}
	var value expression
	if p.accept("=") {
		value = p.tuple(p.expression)
	} else {
		value = p.filteredBlock(p.accept("|"), "endset")
	}
	return func(r *run) jump {
		if field == "" {
			r.assign(names, r.eval(value))
		} else if space, ok := r.lookup(names[0]).(namespace); ok {
			space.fields.set(r.key(origin.Given(field)), r.eval(value))
		} else {
			fail("%.40s is not a namespace", names[0])
		}
		return onward
	}
}

// filteredBlock parses a chain of filters, if there is one, and the body whose text they take.
func (p *parser) filteredBlock(hasFilter bool, closer string) expression {
	var body statement
	value := func(r *run) (text any) {
		r.within(r.scope, func() { text = r.capture(body) })
		return text
	}
	for ; hasFilter; hasFilter = p.accept("|") {
		subject, name, args := value, p.name(), p.arguments()
		value = func(r *run) any { return r.filter(name, r.eval(subject), args(r)) }
	}
	body, _ = p.block(closer)
	return value
}

func (p *parser) loop() statement {
	names := p.targets()
	p.expect("in")
	source, condition := p.tuple(p.or), constant(true)
	if p.accept("if") {
		condition = p.expression()
	}
	body, closer := p.block("else", "endfor")
	otherwise := sequence(nil)
	if closer == "else" {
		otherwise, _ = p.block("endfor")
	}
	return func(r *run) jump {
		var items []any
		all := r.items(r.eval(source))
		r.within(r.scope, func() {
			for _, item := range all {
				if r.assign(names, item); truthy(r.eval(condition)) {
					items = append(items, item)
				}
			}
		})
		if len(items) == 0 {
			return otherwise(r)
		}
		for i, j := 0, onward; i < len(items) && j != breakLoop; i++ {
			r.within(r.scope, func() {
				r.assign(names, items[i])
				r.scope.names["loop"] = loopState{items, i}
				j = body(r)
			})
		}
		return onward
	}
}

type loopState struct {
	items []any
	index int
}

func (l loopState) field(name string) any {
	left := len(l.items) - l.index
	switch {
	case name == "index":
		return l.index + 1
	case name == "index0":
		return l.index
	case name == "revindex":
		return left
	case name == "revindex0":
		return left - 1
	case name == "first":
		return l.index == 0
	case name == "last":
		return left == 1
	case name == "length":
		return len(l.items)
	case name == "previtem" && l.index > 0:
		return l.items[l.index-1]
	case name == "nextitem" && left > 1:
		return l.items[l.index+1]
	}
	return undefined{name}
}

func (p *parser) macro() statement {
	name := p.name()
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.commas(")", func() {
		parameter := p.name()
		fallback := constant(undefined{parameter})
		if p.accept("=") {
			fallback = p.expression()
		}
		parameters, defaults = append(parameters, parameter), append(defaults, fallback)
	})
	body, _ := p.block("endmacro")
	return func(r *run) jump {
		home := r.scope
		r.assign([]string{name}, function(func(r *run, a arguments) (text any) {
			r.within(home, func() {
				for i, parameter := range parameters {
					r.assign(parameters[i:i+1], a.get(i, parameter, r.eval(defaults[i])))
				}
				text = r.capture(body)
			})
			return text
		}))
		return onward
	}
}
