package engine

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
)

// The trees grow across the end of a page and of a segment, beside an ordinary session in the same batch.
func TestAGuessGetsTheBitsThatAKnownTokenWould(t *testing.T) {
	sliding := hybridConfig(20)
	sliding.Recurrent, sliding.DeltaNet, sliding.Sliding = "", model.DeltaNetShape{}, "0101"
	for name, c := range map[string]model.Config{"full": longConfig(), "sliding": sliding} {
		t.Run(name, func(t *testing.T) {
			s, random := filledStage(t, c, model.Q8_0, 3), rand.New(rand.NewPCG(1, 2))
			if !s.Branches() {
				t.Fatal("the stage takes no trees")
			}
			embed := func(tokens []int32) []float32 {
				x := make([]float32, len(tokens)*c.Width)
				must(t, s.Embed(tokens, x))
				return x
			}
			known, plain, branched := make([]int32, segmentTokens-20), s.NewCache(), s.NewCache()
			for i := range known {
				known[i] = random.Int32N(9)
			}
			must(t, s.Forward([]Span{{Cache: plain, Count: len(known)}, {Cache: branched, Count: len(known)}}, embed(slices.Repeat(known, 2))))
			var builder tree.Builder
			var shape tree.Shape
			var guesses Guesses
			builder.Reset(len(known))
			for grafts := 0; grafts < 20; {
				var texts [][]int32
				from := len(known)
				for range 1 + random.IntN(3) {
					if known = append(known, random.Int32N(2)); !builder.Confirm(known[len(known)-1]) {
						texts = append(texts, slices.Clone(known))
					}
				}
				for range 6 {
					text, parent := slices.Clone(known), uint8(tree.Trunk)
					for found := true; found; {
						text = append(text, random.Int32N(2))
						var slot uint8
						if slot, found = builder.Find(parent, text[len(text)-1]); !found {
							builder.Guess(parent, text[len(text)-1])
						}
						parent = slot
					}
					texts = append(texts, text)
				}
				f := builder.Take()
				rows, err := shape.Grow(f.Position, len(f.Tokens), f.Growth)
				must(t, err)
				guesses.Rows, grafts = rows, grafts+len(f.Grafts)
				x := embed(slices.Concat(f.Tokens, known[from:]))
				must(t, s.Forward([]Span{
					{Cache: branched, Position: Reach(rows).First, Count: len(rows), Guesses: &guesses},
					{Cache: plain, Position: from, Count: len(known) - from},
				}, x))
				for _, i := range append(random.Perm(len(texts)), -1) {
					text := known // Last of all, the plain cache gets the known tokens back.
					if i >= 0 {
						text = texts[i]
					}
					want := embed(text[from:])
					must(t, s.Forward([]Span{{Cache: plain, Position: from, Count: len(text) - from}}, want))
					if i >= 0 {
						wantSame(t, "a row", x[i*c.Width:][:c.Width], want[len(want)-c.Width:])
					}
				}
			}
		})
	}
}
