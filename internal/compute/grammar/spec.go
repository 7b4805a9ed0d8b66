// Package grammar keeps an answer to a form, such as JSON that follows a schema, by ruling out the tokens that would break it.
// Specs come from strangers, so their size, and the work of following them, are bounded.
package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on a spec.
const (
	MaxBytes = 256 << 10
	maxSteps = 1024
	maxEdges = 4096
	maxNodes = 8192
)

// A Spec is a graph of steps. An answer follows one path through it.
type Spec struct {
	First []int  `json:"first"`
	Steps []Step `json:"steps"`
}

// End stands in place of a step's number, and lets the answer end.
const End = -1

// A Step is part of an answer. Exactly one of its first four fields is set.
type Step struct {
	// Text is exactly this. Special tokens may spell it.
	Text string `json:"text,omitempty"`
	// Schema is a JSON value that follows this JSON Schema.
	Schema json.RawMessage `json:"schema,omitempty"`
	// Until is any text up to and including this mark, whose first byte is not repeated in it. The answer may end before the mark.
	Until string `json:"until,omitempty"`
	// Unless is any text, to the end of the answer, that starts with none of these.
	Unless []string `json:"unless,omitempty"`
	Next   []int    `json:"next,omitempty"`
}

// JSON is the spec of an answer that is one JSON value.
func JSON(schema json.RawMessage) *Spec {
	return &Spec{First: []int{0}, Steps: []Step{{Schema: schema, Next: []int{End}}}}
}

// Check says why a spec cannot be enforced.
func (s *Spec) Check() error {
	_, err := s.compile(new(budget))
	return err
}

func (s *Spec) checkSize() error {
	size, edges := 0, len(s.First)
	for _, step := range s.Steps {
		size += len(step.Text) + len(step.Schema) + len(step.Until) + len(strings.Join(step.Unless, " "))
		edges += len(step.Next)
	}
	switch {
	case size > MaxBytes:
		return fmt.Errorf("the schemas take %d bytes, and the limit is %d; shorten their descriptions", size, MaxBytes)
	case len(s.Steps) > maxSteps || edges > maxEdges:
		return fmt.Errorf("a grammar has at most %d steps, with %d ways between them", maxSteps, maxEdges)
	}
	return nil
}

// compile returns the junction at which an answer starts.
func (s *Spec) compile(work *budget) (*thread, error) {
	if err := s.checkSize(); err != nil {
		return nil, err
	}
	c := newCompiler(work)
	starts := make([]thread, len(s.Steps))
	for i, step := range s.Steps {
		n, err := c.step(step)
		if err != nil {
			return nil, err
		}
		starts[i] = thread{node: n, below: &thread{node: &node{kind: junction}}, space: step.Schema != nil}
	}
	if err := c.finish(); err != nil {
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

func (c *compiler) step(s Step) (*node, error) {
	switch set := []bool{s.Text != "", s.Schema != nil, s.Until != "", len(s.Unless) > 0}; {
	case len(slices.DeleteFunc(set, func(is bool) bool { return !is })) != 1:
		return nil, errors.New("a step of the grammar is not of one known kind")
	case s.Text != "":
		return c.add(&node{kind: literal, words: []string{s.Text}, verbatim: true}), nil
	case s.Schema != nil:
		return c.document(s.Schema)
	case len(s.Unless) > 0 && !slices.Contains(s.Unless, ""):
		return c.add(&node{kind: unless, words: slices.Sorted(slices.Values(s.Unless)), verbatim: true}), nil
	case s.Until != "" && !strings.Contains(s.Until[1:], s.Until[:1]):
		return c.add(&node{kind: until, words: []string{s.Until}, verbatim: true}), nil
	}
	return nil, errors.New("a mark in the grammar is empty, or repeats its first byte")
}
