package query

import (
	"bytes"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

// An entry indexes the prompt by the marks, and sends round what comes before the first.
func FuzzMarks(f *testing.F) {
	for _, marks := range [][]byte{{0, 1, 0, 1}, {1, 1, 1, 1}, {0, 1, 1, 0}, {0, 2, 0, 1}, {0, 1}, {0, 0, 0, 0, 1}} {
		f.Add(marks, 0)
		f.Add(marks, 2)
	}
	f.Fuzz(func(t *testing.T, marks []byte, routes int) {
		r := Request{Prompt: []int32{1, 2, 3, 4}, MaxTokens: 1, Routes: routes, Scored: marks}
		sound := len(marks) == 4 && marks[0] == 0 && marks[1] <= 1 && marks[2] <= 1 && marks[3] == 1 && (routes == 0 || routes == 1)
		if err := r.Validate(model.Config{Context: 8, Vocab: 8}); len(marks) > 0 && sound != (err == nil) {
			t.Errorf("marks %v on %d routes give %v", marks, routes, err)
		}
		if sound && r.Scored.Count() != 4-bytes.Count(marks, []byte{0}) {
			t.Errorf("marks %v count as %d", marks, r.Scored.Count())
		}
	})
}
