// Package undo closes what was opened, last first.
package undo

import (
	"errors"
	"slices"
	"sync"
)

// A Stack is safe for concurrent use. The zero value is empty.
type Stack struct {
	mu    sync.Mutex
	steps []func() error
}

// Push adds a step.
func (s *Stack) Push(step func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, step)
}

// PushFunc adds a step that cannot fail.
func (s *Stack) PushFunc(step func()) { s.Push(func() error { step(); return nil }) }

// Unwind runs every step once, whatever fails. A second caller waits for the first.
func (s *Stack) Unwind() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, step := range slices.Backward(s.steps) {
		err = errors.Join(err, step())
	}
	s.steps = nil
	return err
}

// UnwindOn is for a constructor to defer: it unwinds only if the constructor fails.
func (s *Stack) UnwindOn(err *error) {
	if *err != nil {
		*err = errors.Join(*err, s.Unwind())
	}
}
