package template

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

func constant(value any) expression { return func(*run) any { return value } }

func list(items []expression) expression { return func(r *run) any { return r.evalAll(items) } }

func (r *run) evalAll(items []expression) []any {
	values := make([]any, len(items))
	for i, item := range items {
		values[i] = r.eval(item)
	}
	return values
}

// commas parses items up to and including closer.
func (p *parser) commas(closer string, item func()) {
	for !p.accept(closer) {
		if item(); !p.at(closer) {
			p.expect(",")
		}
	}
}

// tuple parses one item, or several with commas between. Tuples are lists here.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && !p.at(")") {
		items = append(items, item())
	}
	return list(items)
}

func (p *parser) expression() expression {
	p.enter()
	defer p.leave()
	then := p.or()
	if !p.accept("if") {
		return then
	}
	condition, otherwise := p.or(), constant(undefined{"else"})
	if p.accept("else") {
		otherwise = p.expression()
	}
	return func(r *run) any {
		if truthy(r.eval(condition)) {
			return r.eval(then)
		}
		return r.eval(otherwise)
	}
}

func (p *parser) or() expression  { return p.shortCircuit("or", true, p.and) }
func (p *parser) and() expression { return p.shortCircuit("and", false, p.not) }

func (p *parser) shortCircuit(word string, decisive bool, operand func() expression) expression {
	result := operand()
	for p.accept(word) {
		left, right := result, operand()
		result = func(r *run) any {
			if value := r.eval(left); truthy(value) == decisive {
				return value
			}
			return r.eval(right)
		}
	}
	return result
}

func (p *parser) not() expression {
	p.enter()
	defer p.leave()
	if !p.accept("not") {
		return p.comparison()
	}
	operand := p.not()
	return func(r *run) any { return !truthy(r.eval(operand)) }
}

// operator consumes and returns whichever choice comes next, or "".
func (p *parser) operator(choices ...string) string {
	for _, choice := range choices {
		if p.accept(strings.Fields(choice)...) {
			return choice
		}
	}
	return ""
}

func (p *parser) comparison() expression {
	first := p.sum()
	var symbols []string
	var operands []expression
	for {
		symbol := p.operator("==", "!=", "<", "<=", ">", ">=", "in", "not in")
		if symbol == "" {
			break
		}
		symbols, operands = append(symbols, symbol), append(operands, p.sum())
	}
	if symbols == nil {
		return first
	}
	return func(r *run) any {
		left := r.eval(first)
		for i, symbol := range symbols {
			right := r.eval(operands[i])
			if !r.compare(symbol, left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

func (p *parser) sum() expression     { return p.binary(p.concat, "+", "-") }
func (p *parser) concat() expression  { return p.binary(p.product, "~") }
func (p *parser) product() expression { return p.binary(p.filtered, "*", "/", "//", "%") }

func (p *parser) binary(operand func() expression, symbols ...string) expression {
	result := operand()
	for {
		symbol := p.operator(symbols...)
		if symbol == "" {
			return result
		}
		left, right := result, operand()
		result = func(r *run) any { return r.arithmetic(symbol, r.eval(left), r.eval(right)) }
	}
}

func (p *parser) filtered() expression {
	result := p.signed()
	for {
		subject := result
		if p.accept("|") {
			name, args := p.name(), p.arguments()
			result = func(r *run) any { return r.filter(name, r.eval(subject), args(r)) }
		} else if p.accept("is") {
			negated := p.accept("not")
			name, args := p.name(), p.testArguments()
			result = func(r *run) any { return r.test(name, r.eval(subject), args(r)) != negated }
		} else {
			return result
		}
	}
}

func (p *parser) signed() expression {
	p.enter()
	defer p.leave()
	sign := p.operator("-", "+")
	if sign == "" {
		return p.postfix()
	}
	operand := p.signed()
	return func(r *run) any { return r.arithmetic(sign, 0, r.eval(operand)) }
}

// testArguments allows one argument without brackets, as in "is equalto 'user'".
func (p *parser) testArguments() func(*run) arguments {
	t := p.peek()
	isValue := t.kind == stringToken || t.kind == numberToken || p.at("[") || p.at("{") ||
		t.kind == nameToken && !slices.Contains([]string{"and", "or", "else"}, t.text)
	if !isValue {
		return p.arguments()
	}
	argument := p.postfix()
	return func(r *run) arguments { return arguments{list: []any{r.eval(argument)}} }
}

// arguments parses a bracketed list, if one comes next.
func (p *parser) arguments() func(*run) arguments {
	var positional, named []expression
	if p.accept("(") {
		p.commas(")", func() {
			if t := p.peek(); t.kind == nameToken && p.accept(t.text, "=") {
				named = append(named, constant(origin.Own(t.text)), p.expression())
			} else {
				positional = append(positional, p.expression())
			}
		})
	}
	return func(r *run) arguments { return arguments{r.evalAll(positional), r.dict(named)} }
}

// dict evaluates alternating keys and values.
func (r *run) dict(pairs []expression) *Dict {
	d := &Dict{}
	for pair := range slices.Chunk(r.evalAll(pairs), 2) {
		r.spend(4 * stepCost)
		d.set(r.key(pair[0]), pair[1])
	}
	return d
}

func (p *parser) postfix() expression {
	result := p.primary()
	for {
		subject := result
		switch {
		case p.at(".") && p.tokens[1].kind == numberToken:
			p.next()
			index := p.primary()
			result = func(r *run) any { return r.item(r.eval(subject), r.eval(index)) }
		case p.accept("."):
			name := p.name()
			result = func(r *run) any { return r.attribute(r.eval(subject), name) }
		case p.accept("["):
			result = p.subscript(subject)
		case p.at("("):
			args := p.arguments()
			result = func(r *run) any { return as[function](r.eval(subject))(r, args(r)) }
		default:
			return result
		}
	}
}

func (p *parser) subscript(subject expression) expression {
	bounds := []expression{constant(nil), constant(nil), constant(nil)}
	colons := 0
	for ; ; colons++ {
		if !p.at(":") && (colons == 0 || !p.at("]")) {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return func(r *run) any { return r.item(r.eval(subject), r.eval(bounds[0])) }
	}
	return func(r *run) any {
		return r.slice(r.eval(subject), r.eval(bounds[0]), r.eval(bounds[1]), r.eval(bounds[2]))
	}
}

func (p *parser) primary() expression {
	var items []expression
	switch t := p.peek(); {
	case t.kind == nameToken:
		return variable(p.name())
	case t.kind == stringToken:
		var text strings.Builder
		for p.peek().kind == stringToken {
			text.WriteString(p.next().text)
		}
		return constant(origin.Own(text.String()))
	case t.kind == numberToken:
		p.next()
		if n, err := strconv.Atoi(t.text); err == nil {
			return constant(n)
		}
		f, _ := strconv.ParseFloat(t.text, 64) // too large gives infinity, as in Python
		return constant(f)
	case p.accept("(", ")"):
		return list(nil)
	case p.accept("("):
		inner := p.tuple(p.expression)
		p.expect(")")
		return inner
	case p.accept("["):
		p.commas("]", func() { items = append(items, p.expression()) })
		return list(items)
	case p.accept("{"):
		p.commas("}", func() {
			items = append(items, p.expression())
			p.expect(":")
			items = append(items, p.expression())
		})
		return func(r *run) any { return r.dict(items) }
	}
	panic(p.wanted("a value"))
}

func variable(name string) expression {
	switch name {
	case "true", "True":
		return constant(true)
	case "false", "False":
		return constant(false)
	case "none", "None":
		return constant(nil)
	}
	return func(r *run) any { return r.lookup(name) }
}
