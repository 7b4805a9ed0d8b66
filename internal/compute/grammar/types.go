package grammar

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
)

// typed returns a node for each type that the schema allows.
func (c *compiler) typed(s schema) (choices []*node) {
	for _, name := range c.typesOf(s) {
		var n *node
		switch name {
		case "null":
			n = &node{kind: literal, words: []string{"null"}}
		case "boolean":
			n = &node{kind: literal, words: []string{"false", "true"}}
		case "integer", "number":
			n = &node{kind: number, bounds: c.bounds(s, name == "integer")}
		case "string":
			n = &node{kind: text, least: c.count(s, "minLength", 0), most: c.count(s, "maxLength", unlimited), pattern: c.pattern(s)}
		case "array":
			n = c.array(s)
		case "object":
			n = c.object(s)
		default:
			c.refuse(s, "type", "names %.40q, which is not a JSON type", name)
		}
		if c.err != nil {
			return nil
		}
		n.untyped = !s.has("type")
		choices = append(choices, c.add(n))
	}
	return choices
}

func (c *compiler) typesOf(s schema) []string {
	switch name, isOne := s.values["type"].(string); {
	case isOne:
		return []string{name}
	case s.has("type"):
		return slices.Compact(slices.Sorted(slices.Values(c.names(s, "type"))))
	case s.has("properties"): // Any other type would be valid too, but is not what was meant.
		return []string{"object"}
	case s.has("items"):
		return []string{"array"}
	}
	return typeNames
}

func (c *compiler) names(s schema, keyword string) (names []string) {
	list, _ := get[[]any](c, s, keyword, "a list of names")
	for _, value := range list {
		name, ok := value.(string)
		if !ok {
			c.refuse(s, keyword, "must be a list of names")
		}
		names = append(names, name)
	}
	return names
}

func (c *compiler) number(s schema, keyword string, fallback float64) float64 {
	written, ok := get[json.Number](c, s, keyword, "a number")
	if !ok {
		return fallback
	}
	value, _ := written.Float64() // One that is too large is infinite.
	return value
}

func (c *compiler) count(s schema, keyword string, fallback float64) int32 {
	value := c.number(s, keyword, fallback)
	if value < 0 || value != math.Floor(value) {
		c.refuse(s, keyword, "must be a whole number, 0 or more")
		return 0
	}
	return int32(min(value, unlimited))
}

func (c *compiler) bounds(s schema, integer bool) bounds {
	up, down := math.Inf(1), math.Inf(-1)
	b := bounds{low: c.number(s, "minimum", down), high: c.number(s, "maximum", up), integer: integer}
	if s.has("exclusiveMinimum") {
		b.low = max(b.low, math.Nextafter(c.number(s, "exclusiveMinimum", down), up))
	}
	if s.has("exclusiveMaximum") {
		b.high = min(b.high, math.Nextafter(c.number(s, "exclusiveMaximum", up), down))
	}
	return b.exact()
}

func (c *compiler) pattern(s schema) *pattern {
	keyword := "pattern"
	source, found := get[string](c, s, keyword, "a string")
	// Beside a pattern, a format adds nothing. But Zod's pattern for addresses looks ahead, and ours is narrower.
	if format, ok := get[string](c, s, "format", "a string"); ok && (!found || format == "email" && strings.HasPrefix(source, zodEmail)) {
		keyword = "format"
		if source, found = formats[format]; !found {
			c.refuse(s, keyword, "cannot be enforced for %.40q; give a pattern instead", format)
		}
	}
	if !found || c.err != nil {
		return nil
	}
	p, err := c.patterns.compile(source)
	if err != nil {
		c.refuse(s, keyword, "cannot be enforced: %.200v", err)
	}
	return p
}

func (c *compiler) array(s schema) *node {
	prefix, rest := "prefixItems", "items"
	if _, older := s.values["items"].([]any); older {
		prefix, rest = "items", "additionalItems"
	}
	return &node{kind: array, least: c.count(s, "minItems", 0), most: c.count(s, "maxItems", unlimited), prefix: c.parts(s, prefix), rest: c.part(s, rest)}
}

// object writes no property but those that the schema names, unless it names none.
func (c *compiler) object(s schema) *node {
	others, required := c.part(s, "additionalProperties"), map[string]bool{}
	declared, ok := get[*object](c, s, "properties", "an object")
	if !ok {
		declared = &object{}
	}
	names := slices.Clone(declared.keys)
	for _, name := range c.names(s, "required") {
		if !declared.has(name) && !required[name] {
			names = append(names, name)
		}
		required[name] = true
	}
	if len(names) == 0 && (!ok || s.has("additionalProperties")) {
		return &node{kind: table, keys: c.keys(s), rest: others}
	}
	n := &node{kind: record}
	for _, name := range names {
		value := others
		if declared.has(name) {
			value = c.compile(declared.values[name], s.below("properties/"+name))
		}
		n.properties = append(n.properties, property{key: spell(name) + ":", value: value, required: required[name]})
	}
	if s.has("propertyNames") {
		keys := c.keys(s)
		c.checks = append(c.checks, func() {
			if slices.ContainsFunc(names, func(name string) bool { return !holds(keys, spell(name), c.work) }) {
				c.refuse(s, "propertyNames", "rules out a property that the schema names; remove one of them")
			}
		})
	}
	return n
}

func (c *compiler) keys(s schema) *node {
	if !s.has("propertyNames") {
		return c.add(&node{kind: text, most: unlimited, possible: true})
	}
	keys := c.part(s, "propertyNames")
	c.checks = append(c.checks, func() {
		if keys.possible && !slices.ContainsFunc(keys.leaves(c.work), func(n *node) bool {
			return n.kind == text || slices.ContainsFunc(n.words, func(word string) bool { return word[0] == '"' })
		}) {
			c.refuse(s, "propertyNames", "must allow a string")
		}
	})
	return keys
}
