// Package grammar keeps an answer to a form, such as JSON that follows a schema, by ruling out the tokens that would break it.
// Specs come from strangers, so their size, and the work of following them, are bounded.
package grammar

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on a spec.
const (
	MaxBytes   = 256 << 10
	maxSteps   = 1024
	maxEdges   = 4096
	maxNodes   = 8192
	maxMarkers = 32
)

// A Spec is a graph of steps. An answer follows one path through it.
type Spec struct {
	First []int  `json:"first"`
	Steps []Step `json:"steps"`
	// Markers are tokens that give an answer its structure. Where a step's words spell one, only that token will do,
	// and it may stand nowhere else.
	Markers []int32 `json:"markers,omitempty"`
}

// End stands in place of a step's number, and lets the answer end.
const End = -1

// A Step is part of an answer. Exactly one of its first four fields is set.
type Step struct {
	// Text is exactly one of these. Special tokens may spell it.
	Text []string `json:"text,omitempty"`
	// Schema is a JSON value that follows this JSON Schema.
	Schema json.RawMessage `json:"schema,omitempty"`
	// Until is any text up to and including one of these marks.
	Until []string `json:"until,omitempty"`
	// Unless is any text, to the end of the answer, that starts with none of these.
	Unless []string `json:"unless,omitempty"`

	// Tags, unless nil, write the object that follows Schema.
	Tags *Tags `json:"tags,omitempty"`
	// Closed keeps the answer from ending before the mark of Until.
	Closed bool `json:"closed,omitempty"`
	// Deadline, unless 0, forces that mark once the answer has so many tokens.
	Deadline int32 `json:"deadline,omitempty"`
	Next     []int `json:"next,omitempty"`
}

// JSON is the spec of an answer that is one JSON value.
func JSON(schema json.RawMessage) *Spec {
	return &Spec{First: []int{0}, Steps: []Step{{Schema: schema, Next: []int{End}}}}
}

// Add appends a step, and returns a list of its number.
func (s *Spec) Add(step Step) []int {
	s.Steps = append(s.Steps, step)
	return []int{len(s.Steps) - 1}
}

// Mark adds to Markers.
func (s *Spec) Mark(markers []int32) {
	s.Markers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Markers, markers))))
}

// Check says why a spec cannot be enforced.
func (s *Spec) Check() error {
	_, err := s.compile(new(budget), nil)
	return err
}

func (s *Spec) checkSize() error {
	size, edges := 0, len(s.First)
	for _, step := range s.Steps {
		size += len(step.Schema) + len(strings.Join(slices.Concat(step.Text, step.Until, step.Unless, step.Tags.words()), " "))
		edges += len(step.Next)
	}
	switch {
	case size > MaxBytes:
		return fmt.Errorf("the schemas take %d bytes, and the limit is %d; shorten their descriptions", size, MaxBytes)
	case len(s.Steps) > maxSteps || edges > maxEdges || len(s.Markers) > maxMarkers:
		return fmt.Errorf("a grammar has at most %d steps, with %d ways between them, and %d markers", maxSteps, maxEdges, maxMarkers)
	}
	return nil
}

// compile returns the junction at which an answer starts. markers has each marker's text, and then that text flagged.
func (s *Spec) compile(work *budget, markers []string) (*thread, error) {
	if err := s.checkSize(); err != nil {
		return nil, err
	}
	c := newCompiler(work)
	flagger := strings.NewReplacer(markers...)
	starts := make([]thread, len(s.Steps))
	for i, step := range s.Steps {
		n, err := c.step(step, flagger)
		if err != nil {
			return nil, err
		}
		starts[i] = thread{node: n, below: &thread{node: &node{kind: junction}}, space: step.Schema != nil && step.Tags == nil}
	}
	if err := c.finish(); err != nil {
		return nil, err
	}
	for i, step := range s.Steps {
		if step.Schema != nil && step.Tags != nil {
			starts[i].node = c.tagged(starts[i].node, step.Tags)
		}
	}
	if err := cmp.Or(c.err, work.err()); err != nil {
		return nil, err
	}
	join := func(at *node, next []int) error {
		for _, i := range next {
			switch {
			case i == End:
				at.next = append(at.next, thread{node: theEnd})
			case i < 0 || i >= len(starts):
				return fmt.Errorf("the grammar has no step %d", i)
			case !starts[i].node.possible:
				return errors.New("no JSON value can follow this schema: look for bounds that cross, or an object that requires itself")
			default:
				at.next = append(at.next, starts[i])
			}
		}
		if len(next) == 0 {
			return errors.New("a step of the grammar leads nowhere")
		}
		return nil
	}
	first := &thread{node: &node{kind: junction}}
	err := join(first.node, s.First)
	for i, step := range s.Steps {
		if err == nil && len(step.Unless) == 0 {
			err = join(starts[i].below.node, step.Next)
		}
	}
	return first, err
}

func (c *compiler) step(s Step, flagger *strings.Replacer) (*node, error) {
	words := slices.Concat(s.Text, s.Until, s.Unless)
	switch set := []bool{len(s.Text) > 0, s.Schema != nil, len(s.Until) > 0, len(s.Unless) > 0}; {
	case len(slices.DeleteFunc(set, func(is bool) bool { return !is })) != 1:
		return nil, errors.New("a step of the grammar is not of one known kind")
	case slices.Contains(words, "") || slices.Contains(s.Tags.words(), ""):
		return nil, errors.New("a word in the grammar is empty")
	case s.Schema != nil:
		return c.document(s.Schema)
	}
	for i, word := range words {
		words[i] = flagger.Replace(word)
	}
	slices.Sort(words)
	n := &node{kind: literal, words: slices.Compact(words), verbatim: true}
	if len(s.Unless) > 0 {
		n.kind = unless
	} else if len(s.Until) > 0 {
		n.kind, n.closed, n.most = until, s.Closed, cmp.Or(s.Deadline, unlimited)
	}
	return c.add(n), nil
}
