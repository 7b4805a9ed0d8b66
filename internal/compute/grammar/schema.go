package grammar

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

var (
	// Annotations say nothing of which values are valid.
	annotations = strings.Fields(`title description default examples example deprecated readOnly writeOnly discriminator
		$schema $id $comment $defs definitions contentEncoding contentMediaType nullable`)
	scalarKeywords = strings.Fields("type minLength maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum")
	nestedKeywords = strings.Fields("properties required additionalProperties propertyNames items prefixItems additionalItems minItems maxItems")
	combiners      = strings.Fields("$ref anyOf oneOf allOf")
	typeNames      = strings.Fields("object array string number boolean null")
)

// A compiler turns schemas into nodes. It keeps the first error and goes on, so that its parts need not check.
type compiler struct {
	work              *budget
	err               error
	nodes             []*node
	anything, nothing *node
	root              any
	compiled          map[*object]*node
	patterns          patterns
	// checks need to know which nodes are possible.
	checks []func()
}

func newCompiler(work *budget) *compiler {
	c := &compiler{work: work, compiled: map[*object]*node{}, patterns: patterns{work: work}}
	c.nothing, c.anything = c.add(&node{}), c.add(&node{})
	c.anything.choices = c.typed(schema{&object{}, "#"})
	prune(c.nodes, work)
	return c
}

func (c *compiler) add(n *node) *node {
	if c.nodes = append(c.nodes, n); len(c.nodes) > maxNodes && c.err == nil {
		c.err = fmt.Errorf("the schemas have more than %d parts; simplify them", maxNodes)
	}
	return n
}

func (c *compiler) document(data []byte) (_ *node, err error) {
	if c.root, err = parse(data); err != nil {
		return nil, err
	}
	n := c.compile(c.root, "#")
	return n, c.err
}

func (c *compiler) finish() error {
	prune(c.nodes, c.work)
	for _, check := range c.checks {
		check()
	}
	return cmp.Or(c.work.err(), c.err)
}

// A schema is an object, and where it is in its document.
type schema struct {
	*object
	path string
}

// below shortens the path, which only errors show.
func (s schema) below(part string) string { return fmt.Sprintf("%.200s/%.60s", s.path, part) }

func (c *compiler) refuse(s schema, keyword, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("the keyword %.60q at %s %s", keyword, s.path, fmt.Sprintf(format, args...))
	}
}

// get returns a keyword's value, and whether it has one.
func get[T any](c *compiler, s schema, keyword, what string) (T, bool) {
	value, ok := s.values[keyword].(T)
	if !ok && s.has(keyword) {
		c.refuse(s, keyword, "must be %s", what)
	}
	return value, ok
}

func (c *compiler) compile(value any, path string) *node {
	o, isObject := value.(*object)
	switch {
	case c.err != nil || value == false:
		return c.nothing
	case value == true:
		return c.anything
	case !isObject:
		c.err = fmt.Errorf("the schema at %s must be an object", path)
		return c.nothing
	case c.compiled[o] != nil:
		return c.compiled[o]
	}
	n, s := c.add(&node{}), schema{o, path}
	c.compiled[o] = n
	switch i := slices.IndexFunc(combiners, s.has); {
	case i >= 0:
		n.choices = c.combined(s, combiners[i])
	case s.has("enum") || s.has("const"):
		c.allowOnly(s, " beside enum or const", []string{"enum", "const"}, scalarKeywords)
		n.choices = []*node{c.constants(s)}
	default:
		c.allowOnly(s, "", scalarKeywords, nestedKeywords)
		n.choices = c.typed(s)
	}
	if s.values["nullable"] == true {
		n.choices = append(n.choices, c.add(&node{kind: literal, words: []string{"null"}}))
	}
	return n
}

// part compiles the schema under a keyword. A missing one allows anything.
func (c *compiler) part(s schema, keyword string) *node {
	if !s.has(keyword) {
		return c.anything
	}
	return c.compile(s.values[keyword], s.below(keyword))
}

func (c *compiler) parts(s schema, keyword string) []*node {
	list, _ := get[[]any](c, s, keyword, "a list of schemas")
	nodes := make([]*node, len(list))
	for i, value := range list {
		nodes[i] = c.compile(value, s.below(fmt.Sprintf("%s/%d", keyword, i)))
	}
	return nodes
}

func (c *compiler) allowOnly(s schema, where string, allowed ...[]string) {
	for _, keyword := range s.keys {
		idle := slices.Contains(annotations, keyword) || strings.HasPrefix(keyword, "x-") || keyword == "uniqueItems" && s.values[keyword] == false
		if !idle && !slices.ContainsFunc(allowed, func(list []string) bool { return slices.Contains(list, keyword) }) {
			c.refuse(s, keyword, "cannot be enforced%s; remove it", where)
		}
	}
}

func (c *compiler) combined(s schema, keyword string) (choices []*node) {
	c.allowOnly(s, " beside "+keyword, []string{keyword, "type"})
	if keyword == "$ref" {
		reference, _ := get[string](c, s, keyword, "a string")
		target := resolve(c.root, reference)
		if target == nil {
			c.refuse(s, keyword, "names %.100q, which is not in this schema; use a form such as #/$defs/Name", reference)
		}
		choices = []*node{c.compile(target, fmt.Sprintf("%.200s", reference))}
	} else if choices = c.parts(s, keyword); keyword == "allOf" && len(choices) != 1 {
		c.refuse(s, keyword, "can be enforced only with one schema; merge them")
	}
	if s.has("type") {
		types := &node{choices: c.typed(s), possible: true}
		c.checks = append(c.checks, func() { c.checkType(s, keyword, choices, types) })
	}
	if keyword == "oneOf" {
		c.checks = append(c.checks, func() { c.checkDisjoint(s, choices) })
	}
	return choices
}

// checkType lets a type stand beside a combiner if it only repeats what the choices say.
func (c *compiler) checkType(s schema, keyword string, choices []*node, types *node) {
	for _, leaf := range (&node{choices: choices, possible: true}).leaves(c.work) {
		fits := slices.ContainsFunc(types.choices, func(t *node) bool {
			return t.kind != literal && t.opener() == leaf.opener() && (leaf.bounds.integer || !t.bounds.integer)
		})
		if leaf.kind == literal {
			fits = !slices.ContainsFunc(leaf.words, func(word string) bool { return !holds(types, word, c.work) })
		}
		if !fits {
			c.refuse(s, "type", "cannot be enforced beside %s; move it into each choice", keyword)
		}
	}
}

func (c *compiler) checkDisjoint(s schema, choices []*node) {
	for i, a := range choices {
		for _, b := range choices[:i] {
			if c.work.spend(1); c.work.err() != nil || !disjoint(a, b, c.work, false) {
				c.refuse(s, "oneOf", "can be enforced only if its choices differ in type or in a required constant; use anyOf")
				return
			}
		}
	}
}

// spell is paid for, since references can lead to one large value many times.
func (c *compiler) spell(value any) string {
	if c.work.err() != nil {
		return ""
	}
	word := spell(value)
	c.work.spend(len(word))
	return word
}

func (c *compiler) constants(s schema) *node {
	values, _ := get[[]any](c, s, "enum", "a list")
	words := map[string]bool{}
	for _, value := range values {
		words[c.spell(value)] = true
	}
	if s.has("const") {
		word := c.spell(s.values["const"])
		words = map[string]bool{word: words[word] || !s.has("enum")}
	}
	maps.DeleteFunc(words, func(_ string, allowed bool) bool { return !allowed })
	n := c.add(&node{kind: literal, words: slices.Sorted(maps.Keys(words))})
	if slices.ContainsFunc(scalarKeywords, s.has) {
		others := c.add(&node{choices: c.typed(s)})
		prune(append([]*node{others}, others.choices...), c.work)
		n.words = slices.DeleteFunc(n.words, func(word string) bool { return !holds(others, word, c.work) })
	}
	return n
}
