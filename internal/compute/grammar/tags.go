package grammar

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

// Tags write an object as Qwen3-Coder does, with each value in JSON, but a string with no quotes or escapes:
//
//	(Open KEY Opened VALUE Close)... End
type Tags struct {
	Open   string `json:"open"`
	Opened string `json:"opened"`
	Close  string `json:"close"`
	End    string `json:"end"`
}

func (t *Tags) words() []string {
	if t == nil {
		return nil
	}
	return []string{t.Open, t.Opened, t.Close, t.End}
}

// Python's spellings are those that templates print.
var pythonWords = map[string]string{"true": "True", "false": "False", "null": "None"}

// tagged respells the records of a finished schema.
func (c *compiler) tagged(schema *node, tags *Tags) *node {
	word := func(w string) *node { return &node{kind: literal, words: []string{w}, possible: true} }
	all := &node{possible: schema.possible}
	for _, leaf := range schema.leaves(c.work) {
		if leaf.kind != record {
			c.err = errors.New("only an object with named properties can be written in tags")
			break
		}
		n := &node{kind: tagged, possible: true, needed: leaf.needed, closer: word(tags.Close), rest: word(tags.End)}
		for _, p := range leaf.properties {
			if c.work.spend(len(tags.Open) + len(tags.Opened)); c.work.err() != nil {
				return all
			}
			p.key, p.value = tags.Open+unquote(strings.TrimSuffix(p.key, ":"))+tags.Opened, c.unquoted(p.value, tags.Close)
			n.properties = append(n.properties, p)
		}
		all.choices = append(all.choices, n)
	}
	return all
}

// unquote leaves any value but a string as it is.
func unquote(word string) string {
	_ = json.Unmarshal([]byte(word), &word)
	return word
}

func (c *compiler) unquoted(value *node, closer string) *node {
	all := &node{possible: true}
	empty := &node{kind: bare, possible: true, words: []string{closer}}
	for _, leaf := range value.leaves(c.work) {
		c.work.spend(64)
		n := *leaf
		switch n.flat = nil; n.kind {
		case text:
			n.kind, n.words = bare, empty.words
		case literal:
			n.words = nil
			for _, word := range leaf.words {
				if c.work.spend(16 + len(word)); word == `""` {
					all.choices = append(all.choices, empty)
					continue
				}
				if n.words = append(n.words, unquote(word)); pythonWords[word] != "" {
					n.words = append(n.words, pythonWords[word])
				}
			}
			slices.Sort(n.words)
			n.words = slices.Compact(n.words)
			n.possible = len(n.words) > 0
		}
		all.choices = append(all.choices, &n)
	}
	return all
}

func (m *machine) tagged(t thread, b byte) {
	n := t.node
	if t.phase != inside && t.index >= n.needed {
		m.step(thread{node: n.rest, below: t.below}, b)
	}
	if t.phase = inside; int(t.index) < len(n.properties) {
		m.key(t, b)
	}
}

func (m *machine) beginValue(t thread, value *node) {
	after := &thread{node: t.node, below: t.below, phase: between, index: t.index}
	m.emit(thread{node: value, below: &thread{node: t.node.closer, below: after}})
}

// bare reads each byte both as the start of the closing tag and as part of the string, which cannot hold that tag.
// offset counts the bytes of the tag that the string ends with.
func (m *machine) bare(t thread, b byte) {
	n := t.node
	if t.phase == opening {
		if t.phase = inside; n.pattern != nil {
			t.place = n.pattern.start
		}
	}
	if t.phase == inside && t.index >= n.least && (t.place == nil || t.place.shortest == 0) {
		m.step(*t.below, b)
	}
	tag := n.words[0]
	if tag[t.offset] != b {
		t.offset = 0
	}
	if tag[t.offset] == b {
		t.offset++
	}
	switch {
	case int(t.offset) == len(tag):
	case t.phase == multibyte:
		m.text(t, b)
	case b < utf8.RuneSelf:
		m.character(t, inside, partial{value: rune(b)})
	default:
		m.beginCharacter(t, b)
	}
}
