// Package tree lets a cache hold rival guesses at the same positions. It does no I/O.
//
// The known tokens are the trunk. Each guess has a numbered slot beside it, and hangs from the trunk's end or from another guess.
// One that proves right is grafted onto the trunk. The sender of tokens keeps a Builder, and each stage keeps a Shape.
package tree

import (
	"errors"
	"slices"
)

const (
	// Slots is how many guesses a tree can hold.
	Slots = 64
	// MaxDepth is how far past the trunk a guess can be. Every cache can roll back that far.
	MaxDepth = 48
	// Trunk stands for the trunk's end, in place of a slot.
	Trunk = 0xff
)

// A Growth is what one frame does to a tree. The zero value is that of a frame whose tokens are all known.
type Growth struct {
	// Grafts are the slots whose guesses join the trunk first, in order.
	Grafts []uint8
	// The frame's last rows are guesses. Each has a slot, and a parent that came before it.
	Slots, Parents []uint8
}

// IsZero reports whether the frame needs nothing but the trunk.
func (g Growth) IsZero() bool { return len(g.Grafts)+len(g.Slots) == 0 }

// Set copies another Growth, and reuses its own memory.
func (g *Growth) Set(to Growth) {
	g.Grafts, g.Slots, g.Parents = append(g.Grafts[:0], to.Grafts...), append(g.Slots[:0], to.Slots...), append(g.Parents[:0], to.Parents...)
}

// A Move copies a guess from its slot to its position in the cache.
type Move struct {
	Slot     uint8
	Position int
}

// A Row says how one token of a frame meets the cache.
type Row struct {
	Position int
	// Slot is Trunk for a known token, which goes straight to its position.
	Slot uint8
	// The rows of one Turn follow each other in a text, so the cache can hold them at once. Turns count from 0.
	Turn int
	// Moves put the row's ancestors in place, and then the row itself.
	Moves []Move
}

// A Shape is what a stage knows of a tree. The zero value is an empty one.
type Shape struct {
	trunk   int
	guesses [Slots]guess
	rows    []Row
	moves   []Move
	laid    []uint8 // the slots whose guesses the moves so far leave after the trunk
}

type guess struct {
	used     bool
	parent   uint8
	position int
}

// ErrMisfit reports a frame that does not follow from those before it.
var ErrMisfit = errors.New("a frame's guesses do not fit those before them")

// Grow takes a frame of so many tokens, whose known ones start at position. That is where the grafts end, if the frame has a Growth.
// It then returns the frame's rows, which last until the next call. After an error the Shape is of no more use.
func (s *Shape) Grow(position, tokens int, g Growth) ([]Row, error) {
	known := tokens - len(g.Slots)
	if known < 0 || len(g.Parents) != len(g.Slots) || len(g.Grafts) > 0 && position != s.trunk+len(g.Grafts) || known == 0 && position < s.trunk {
		return nil, ErrMisfit
	}
	s.rows, s.moves, s.laid = s.rows[:0], s.moves[:0], s.laid[:0]
	for i, slot := range g.Grafts {
		if !s.holds(slot, s.trunk+i) {
			return nil, ErrMisfit
		}
		s.moves, s.guesses[slot].used = append(s.moves, Move{slot, s.trunk + i}), false
	}
	if s.trunk = position + known; known > 0 { // What hung from the old end is wrong, or no longer needed.
		clear(s.guesses[:])
	}
	if g.IsZero() {
		return nil, nil
	}
	from := 0 // of the moves that no row has yet
	for i := range known {
		s.rows, from = append(s.rows, Row{Position: position + i, Slot: Trunk, Moves: s.moves[from:]}), len(s.moves)
	}
	for i, slot := range g.Slots {
		row, ok := s.add(slot, g.Parents[i])
		if !ok || slices.Contains(g.Grafts, slot) || slices.Contains(g.Slots[:i], slot) {
			return nil, ErrMisfit
		}
		row.Moves, from = s.moves[from:], len(s.moves)
		s.rows = append(s.rows, row)
	}
	return s.rows, nil
}

func (s *Shape) holds(slot uint8, position int) bool {
	return slot < Slots && s.guesses[slot].used && s.guesses[slot].position == position
}

func (s *Shape) add(slot, parent uint8) (row Row, ok bool) {
	row = Row{Position: s.trunk, Slot: slot}
	if parent < Slots {
		row.Position = s.guesses[parent].position + 1
	}
	depth := row.Position - s.trunk
	if slot >= Slots || depth >= MaxDepth || parent != Trunk && depth < 1 {
		return row, false
	}
	s.guesses[slot] = guess{used: true, parent: parent, position: row.Position}
	var path [MaxDepth]uint8
	for at := depth; at >= 0; at-- {
		if !s.holds(slot, s.trunk+at) {
			return row, false
		}
		path[at], slot = slot, s.guesses[slot].parent
	}
	same := 0
	for same < min(len(s.laid), depth) && s.laid[same] == path[same] {
		same++
	}
	if len(s.rows) > 0 {
		if row.Turn = s.rows[len(s.rows)-1].Turn; same != depth || same != len(s.laid) {
			row.Turn++
		}
	}
	for at := same; at <= depth; at++ {
		s.moves = append(s.moves, Move{path[at], s.trunk + at})
	}
	s.laid = append(s.laid[:0], path[:depth+1]...)
	return row, true
}
