package tree

import "math/bits"

// A Frame is tokens to compute together: known ones from Position on, and then the guesses that its Growth describes.
type Frame struct {
	Position int
	Tokens   []int32
	Growth
}

// A Builder follows the tree that a cache will hold, and makes the frames that bring it there.
// A guess is named by its slot for as long as it can still be right.
type Builder struct {
	trunk   int
	tokens  [Slots]int32
	parents [Slots]uint8
	// live has a bit for each guess that can still be right, and grafted for each that the next frame grafts.
	live, grafted uint64
	next, taken   Frame
}

// Reset starts again on a trunk of so many tokens, which may roll the cache back.
func (b *Builder) Reset(trunk int) {
	b.trunk, b.live, b.grafted = trunk, 0, 0
	b.next.clear(trunk)
}

func (f *Frame) clear(position int) {
	f.Position, f.Tokens = position, f.Tokens[:0]
	f.Set(Growth{})
}

// Len is the length of the trunk.
func (b *Builder) Len() int { return b.trunk }

// Rows is how many tokens the next frame has so far.
func (b *Builder) Rows() int { return len(b.next.Tokens) }

// Free is how many more guesses there are slots for.
func (b *Builder) Free() int { return Slots - bits.OnesCount64(b.live|b.grafted) }

// Find returns the slot of a guess.
func (b *Builder) Find(parent uint8, token int32) (slot uint8, ok bool) {
	for rest := b.live; rest != 0; rest &= rest - 1 {
		if slot = uint8(bits.TrailingZeros64(rest)); b.parents[slot] == parent && b.tokens[slot] == token {
			return slot, true
		}
	}
	return 0, false
}

// Confirm adds a token to the trunk, and reports whether the cache has it as a guess. If not, it goes into the next frame.
// That frame must have no guesses yet.
func (b *Builder) Confirm(token int32) (guessed bool) {
	slot, guessed := b.Find(Trunk, token)
	b.trunk++
	if !guessed {
		b.live, b.next.Tokens = 0, append(b.next.Tokens, token)
		return false
	}
	b.live, b.grafted = b.below(slot), b.grafted|1<<slot
	b.next.Position, b.next.Grafts = b.trunk, append(b.next.Grafts, slot)
	for rest := b.live; rest != 0; rest &= rest - 1 {
		if child := bits.TrailingZeros64(rest); b.parents[child] == slot {
			b.parents[child] = Trunk
		}
	}
	return true
}

// below has a bit for each descendant of a guess, or of the trunk.
func (b *Builder) below(ancestor uint8) (set uint64) {
	for rest := b.live; rest != 0; rest &= rest - 1 {
		slot := bits.TrailingZeros64(rest)
		parent := b.parents[slot]
		for parent != ancestor && parent != Trunk {
			parent = b.parents[parent]
		}
		if parent == ancestor {
			set |= 1 << slot
		}
	}
	return set
}

// Prune gives up the descendants of a guess, or of the trunk. None of them may be in the next frame.
func (b *Builder) Prune(ancestor uint8) { b.live &^= b.below(ancestor) }

// Guess puts a token into the next frame, and returns its slot. One must be Free, and the guess within MaxDepth.
// A frame is quickest to compute if most guesses follow their parents directly.
func (b *Builder) Guess(parent uint8, token int32) (slot uint8) {
	slot = uint8(bits.TrailingZeros64(^(b.live | b.grafted)))
	b.live, b.tokens[slot], b.parents[slot] = b.live|1<<slot, token, parent
	b.next.Tokens, b.next.Slots, b.next.Parents = append(b.next.Tokens, token), append(b.next.Slots, slot), append(b.next.Parents, parent)
	return slot
}

// Take returns the next frame, which must have a row. It lasts until the next Take.
func (b *Builder) Take() Frame {
	b.taken, b.next, b.grafted = b.next, b.taken, 0
	b.next.clear(b.trunk)
	return b.taken
}
