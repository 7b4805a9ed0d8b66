package grammar

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

var errBroken = errors.New("the answer so far does not follow the grammar")

// A Matcher follows one answer. It is not safe for concurrent use.
type Matcher struct {
	machine
	vocabulary *Vocabulary
	stops      []int32
	markers    []int32
	threads    []thread
	// path holds the threads after each byte of the token being tried.
	path [][]thread
}

// NewMatcher starts after the tokens that the answer already has. Only stops can end it, and only where the spec may end.
func NewMatcher(spec *Spec, v *Vocabulary, stops, answered []int32) (*Matcher, error) {
	m := &Matcher{machine: machine{work: new(budget)}, vocabulary: v, stops: stops, markers: spec.Markers, path: make([][]thread, v.longest+1)}
	var markers []string
	for _, id := range spec.Markers[:min(len(spec.Markers), maxMarkers)] {
		if id < 0 || int(id) >= len(v.pieces) || v.pieces[id] == "" {
			return nil, errors.New("a marker of the grammar is not a token")
		}
		markers = append(markers, v.pieces[id], flag+v.pieces[id])
	}
	first, err := spec.compile(m.work, markers)
	if err != nil {
		return nil, err
	}
	m.finish(thread{below: first})
	m.threads = m.out
	for _, id := range answered {
		if err := m.take(id); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *Matcher) after(id int32) []thread {
	v, threads := m.vocabulary, m.threads
	if id < 0 || int(id) >= len(v.pieces) || v.pieces[id] == "" {
		return nil
	}
	piece, isMarker := v.pieces[id], slices.Contains(m.markers, id)
	if isMarker {
		piece = flag + piece
	}
	if v.special[id] || isMarker {
		threads = nil
		m.work.spend(len(m.threads))
		for _, t := range m.threads {
			if t.node.verbatim {
				threads = append(threads, t)
			}
		}
	}
	return m.read(threads, piece)
}

// Allows reports whether a token may come next.
func (m *Matcher) Allows(id int32) bool {
	if slices.Contains(m.stops, id) {
		return mayEnd(m.threads)
	}
	return len(m.after(id)) > 0
}

// Advance adds a token other than a stop to the answer, which earns more work.
func (m *Matcher) Advance(id int32) error {
	err := m.take(id)
	m.work.spent = max(m.work.spent-workPerToken, 0)
	return err
}

func (m *Matcher) take(id int32) error {
	if m.threads = m.after(id); len(m.threads) == 0 {
		return cmp.Or(m.work.err(), errBroken)
	}
	m.taken++
	return m.work.err()
}

// Mask sets the logit of every token that may not come next to minus infinity.
func (m *Matcher) Mask(logits []float32) error {
	ruledOut := float32(math.Inf(-1))
	apart := map[int32]float32{} // the tokens that are not judged by their text
	for _, id := range slices.Concat(m.stops, m.markers) {
		if id >= 0 && int(id) < len(logits) {
			apart[id] = logits[id]
		}
	}
	m.path[0] = m.threads
	room, depth := m.plainRoom(), 0
	for _, t := range m.vocabulary.sorted {
		if depth = min(depth, int(t.shared)); t.plain && len(t.piece) <= room {
			continue
		}
		for ; depth < len(t.piece) && len(m.path[depth]) > 0; depth++ {
			m.path[depth+1] = m.advance(m.path[depth], t.piece[depth], m.path[depth+1][:0])
		}
		if len(m.path[depth]) == 0 {
			logits[t.id] = ruledOut
		}
	}
	for _, id := range m.vocabulary.others {
		if len(m.after(id)) == 0 {
			logits[id] = ruledOut
		}
	}
	for id, logit := range apart {
		if logits[id] = logit; !m.Allows(id) {
			logits[id] = ruledOut
		}
	}
	return m.work.err()
}

// plainRoom is how many plain characters may surely come next. It spares most of the walk inside a string or free text.
func (m *Matcher) plainRoom() (room int) {
	for _, t := range m.threads {
		switch n := t.node; {
		case n.kind == text && t.phase == inside && t.place == nil, n.kind == bare && t.phase == inside && t.place == nil && t.offset == 0 && !startsPlainly(n.words[0]):
			room = max(room, int(n.most-t.index))
		case n.kind == unless && t.phase == inside, n.kind == until && t.offset == 0 && m.taken < n.most && !slices.ContainsFunc(n.words, startsPlainly):
			return unlimited
		}
	}
	return room
}

func startsPlainly(mark string) bool { return mark[0] != flag[0] && !isMeaningful(rune(mark[0])) }
