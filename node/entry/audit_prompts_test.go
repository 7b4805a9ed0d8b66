package entry

import (
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/tree"
)

func TestAnAuditsFramesFitItsSessionAndSomeHaveOnlyGuesses(t *testing.T) {
	const prompt = 5
	p, answer := auditPrompts{pool: []int32{1, 2, 3}}, []int32{1, 2, 2, 3, 1, 1, 3, 2, 1}
	var alone, grafting int
	for trial := range 200 {
		var builder tree.Builder
		var shape tree.Shape
		var compared []int32
		branches, end := trial%2 == 0, prompt+len(answer)
		builder.Reset(prompt)
		send := func(f tree.Frame, right []int) error {
			rows, err := shape.Grow(f.Position, len(f.Tokens), f.Growth)
			if slices.ContainsFunc(rows, func(r tree.Row) bool { return r.Position >= end || !branches && r.Turn > 0 }) {
				t.Fatalf("%+v does not fit", rows)
			}
			for _, row := range right {
				if len(rows) > 0 && rows[row].Position != prompt+len(compared) {
					t.Fatalf("token %d is at %+v", len(compared), rows[row])
				}
				compared = append(compared, f.Tokens[row])
			}
			if len(f.Slots) == len(f.Tokens) {
				alone, grafting = alone+1, grafting+min(len(f.Grafts), 1)
			}
			return err
		}
		for tokens := range slices.Chunk(answer, 4) {
			if err := p.disguise(&builder, tokens, end, branches, send); err != nil {
				t.Fatal(err)
			}
		}
		if !slices.Equal(compared, answer) {
			t.Fatalf("it compared %v", compared)
		}
	}
	if grafting == 0 || grafting == alone {
		t.Errorf("%d frames had only guesses, and %d of those had grafts", alone, grafting)
	}
}
