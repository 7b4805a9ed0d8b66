package client

import (
	"math/rand/v2"
	"strings"
	"testing"
)

// cutWhole is the plain twin: it tries each end in turn.
func cutWhole(text string, marks []string) (before string, found bool) {
	for end := range len(text) + 1 {
		longest := 0
		for _, mark := range marks {
			if strings.HasSuffix(text[:end], mark) {
				longest = max(longest, len(mark))
			}
		}
		if longest > 0 {
			return text[:end-longest], true
		}
	}
	return text, false
}

func TestWherePiecesAreCutMakesNoDifference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(most int) (s string) {
		for range 1 + random.IntN(most) {
			s += []string{"a", "b", "é"}[random.IntN(3)]
		}
		return s
	}
	for range 5000 {
		cutter := Cutter{Marks: []string{word(6), word(6), word(6)}}
		var text, got, piece string
		mark := -1
		for i := 0; i < 6 && mark < 0; i++ {
			piece = word(4)
			text += piece
			piece, mark, _ = cutter.Push(piece)
			got += piece
		}
		got += cutter.Flush()
		if want, found := cutWhole(text, cutter.Marks); got != want || found != (mark >= 0) {
			t.Fatalf("%q cut at %q gave %q, want %q", text, cutter.Marks, got, want)
		}
	}
}
