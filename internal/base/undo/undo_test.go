package undo

import (
	"errors"
	"io"
	"testing"
)

func TestEveryStepRunsOnceLastFirstAndOnlyOnFailure(t *testing.T) {
	var s Stack
	var order string
	var err error
	s.PushFunc(func() { order += "a" })
	s.Push(func() error { order += "b"; return io.ErrClosedPipe })
	if s.UnwindOn(&err); order != "" || err != nil {
		t.Fatalf("success ran %q: %v", order, err)
	}
	err = io.EOF
	s.UnwindOn(&err)
	if again := s.Unwind(); order != "ba" || again != nil || !errors.Is(err, io.EOF) || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("ran %q, with errors %v and then %v", order, err, again)
	}
}
