package tree

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A cache is the plain twin of a stage: it follows a Shape's rows with tokens in place of keys and values.
type cache struct {
	shape Shape
	text  [1024]int32
	slots [Slots]int32
}

// take returns the text that each row of a frame attends to.
func (c *cache) take(f Frame) (seen [][]int32, err error) {
	rows, err := c.shape.Grow(f.Position, len(f.Tokens), f.Growth)
	if err != nil {
		return nil, err
	}
	for i := len(rows); i < len(f.Tokens); i++ {
		rows = append(rows, Row{Position: f.Position + i, Slot: Trunk})
	}
	for i, row := range rows {
		if row.Slot == Trunk {
			c.text[row.Position] = f.Tokens[i]
		} else {
			c.slots[row.Slot] = f.Tokens[i]
		}
	}
	for first, end := 0, 0; first < len(rows); first = end {
		for ; end < len(rows) && rows[end].Turn == rows[first].Turn; end++ {
			for _, move := range rows[end].Moves {
				c.text[move.Position] = c.slots[move.Slot]
			}
		}
		for _, row := range rows[first:end] {
			seen = append(seen, slices.Clone(c.text[:row.Position+1]))
		}
	}
	return seen, nil
}

func TestEveryRowAttendsToItsOwnText(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var b Builder
		var c cache
		var known []int32
		for range 40 {
			var want [][]int32
			for range random.IntN(4) {
				if known = append(known, random.Int32N(2)); !b.Confirm(known[len(known)-1]) {
					want = append(want, slices.Clone(known))
				}
			}
			for range random.IntN(12) {
				text, parent := slices.Clone(known), uint8(Trunk)
				for found := true; found && b.Free() > 0 && len(text)-len(known) < MaxDepth; {
					text = append(text, random.Int32N(2))
					var slot uint8
					if slot, found = b.Find(parent, text[len(text)-1]); !found {
						b.Guess(parent, text[len(text)-1])
						want = append(want, text)
					}
					parent = slot
				}
			}
			if b.Rows() == 0 {
				continue
			}
			if seen, err := c.take(b.Take()); err != nil || !slices.EqualFunc(seen, want, slices.Equal) {
				t.Fatalf("seed %d: rows saw %v (%v), want %v", seed, seen, err, want)
			}
		}
	}
}

func TestFramesThatDoNotFitAreRefused(t *testing.T) {
	for name, f := range map[string]Frame{
		"a graft that was never sent":   {11, []int32{0}, Growth{Grafts: []uint8{5}}},
		"a graft from further on":       {11, []int32{0}, Growth{Grafts: []uint8{1}}},
		"grafts that end elsewhere":     {12, []int32{0}, Growth{Grafts: []uint8{0}}},
		"a parent that was never sent":  {10, []int32{0}, Growth{Slots: []uint8{2}, Parents: []uint8{7}}},
		"a parent on an older trunk":    {10, []int32{0, 0}, Growth{Slots: []uint8{2}, Parents: []uint8{1}}},
		"its own parent":                {10, []int32{0}, Growth{Slots: []uint8{0}, Parents: []uint8{0}}},
		"a slot twice":                  {10, []int32{0, 0}, Growth{Slots: []uint8{2, 2}, Parents: []uint8{Trunk, Trunk}}},
		"a slot that does not exist":    {10, []int32{0}, Growth{Slots: []uint8{Slots}, Parents: []uint8{Trunk}}},
		"more guesses than tokens":      {10, []int32{0}, Growth{Slots: []uint8{2, 3}, Parents: []uint8{Trunk, 2}}},
		"guesses from inside the trunk": {9, []int32{0}, Growth{Slots: []uint8{2}, Parents: []uint8{Trunk}}},
	} {
		var c cache
		if _, err := c.take(Frame{0, make([]int32, 12), Growth{Slots: []uint8{0, 1}, Parents: []uint8{Trunk, 0}}}); err != nil {
			t.Fatal(err)
		}
		if _, err := c.take(f); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// Whatever a Shape accepts, each row's text is whole: every position from the trunk to the row is written in this frame.
func FuzzGrow(f *testing.F) {
	f.Add([]byte{0, 5, 0, 2, 0, 1, Trunk, 0, 4, 1, 1, 1, 0, 2, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		var s Shape
		for len(data) >= 4 && len(data) >= 4+int(data[2])+2*int(data[3]) {
			position, tokens, grafts, guesses := int(data[0]), int(data[1]), int(data[2]), int(data[3])
			data = data[4:]
			rows, err := s.Grow(position, tokens, Growth{data[:grafts], data[grafts:][:guesses], data[grafts+guesses:][:guesses]})
			if data = data[grafts+2*guesses:]; err != nil {
				return
			}
			end := position - grafts
			for _, row := range rows {
				for _, move := range row.Moves {
					if move.Slot >= Slots || move.Position < 0 || move.Position > end {
						t.Fatalf("%+v leaves a hole after %d", move, end)
					}
					end = max(end, move.Position+1)
				}
				if row.Position > end || row.Position >= position+tokens-guesses+MaxDepth {
					t.Fatalf("%+v is out of reach", row)
				}
				end = max(end, row.Position+1)
			}
		}
	})
}
