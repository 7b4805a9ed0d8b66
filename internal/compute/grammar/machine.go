package grammar

import (
	"errors"
	"sort"
	"strings"
)

// Ambiguous schemas are followed in several ways at once. Every way can be finished, so dropping some is safe.
const maxThreads = 256

// Work is counted in steps of one thread over one byte.
const (
	firstWork    = 8 << 20
	workPerToken = 1 << 20
)

// ErrTooMuchWork is the fault of the spec.
var ErrTooMuchWork = errors.New("the schema takes too much work to enforce; give it fewer choices that look alike, or simpler patterns")

// A budget is the work done, less what the tokens that were paid for have earned.
type budget struct{ spent int }

func (b *budget) spend(steps int) { b.spent += steps }

func (b *budget) err() error {
	if b.spent > firstWork {
		return ErrTooMuchWork
	}
	return nil
}

type phase uint8

const (
	opening phase = iota
	inside
	empty   // just after a bracket, which may close at once
	between // after an item or a property
	colon
	escape
	hexadecimal
	multibyte
	exponent
)

// A thread is one reading of the text so far. What is below it is shared, and never changes.
type thread struct {
	node  *node
	below *thread // where to go on when node's text is whole
	phase phase
	// space allows one first. JSON has no other white space, so that an answer cannot run on in it.
	space bool
	// quoted requires a string, as a key.
	quoted bool
	// index is of a word, an item or a property, and offset is within a word or a key.
	index, offset int32
	partial       partial
	numeral       numeral
	place         *place
}

// A machine steps threads over bytes.
type machine struct {
	work  *budget
	out   []thread
	taken int32 // tokens
}

// advance appends to out the threads that b leads to.
func (m *machine) advance(threads []thread, b byte, out []thread) []thread {
	m.out = out
	for i := range threads {
		m.step(threads[i], b)
	}
	return m.out
}

func (m *machine) read(threads []thread, piece string) []thread {
	for i := 0; i < len(piece) && len(threads) > 0; i++ {
		threads = m.advance(threads, piece[i], nil)
	}
	return threads
}

// holds reports whether a whole text is in a node's set.
func holds(n *node, word string, work *budget) bool {
	return n.possible && mayEnd((&machine{work: work}).read([]thread{{node: n, below: &thread{node: theEnd}}}, word))
}

func mayEnd(threads []thread) bool {
	for _, t := range threads {
		if t.node.kind == end || t.node.kind == until && !t.node.closed && !t.inMarker() || t.node.kind == unless {
			return true
		}
	}
	return false
}

func (m *machine) emit(t thread) {
	if len(m.out) < maxThreads {
		m.out = append(m.out, t)
	}
}

// finish goes on with what follows t's text.
func (m *machine) finish(t thread) {
	if t.below.node.kind != junction {
		m.emit(*t.below)
		return
	}
	m.work.spend(len(t.below.node.next))
	for _, next := range t.below.node.next {
		m.emit(next)
	}
}

// descend starts a part of t, which then goes on in the given phase.
func (m *machine) descend(t thread, part thread, then phase) {
	if part.node.possible {
		part.below = &thread{node: t.node, below: t.below, phase: then, index: t.index}
		m.emit(part)
	}
}

func (m *machine) step(t thread, b byte) {
	if m.work.spend(1); m.work.spent > firstWork {
		return
	}
	if t.space && b == ' ' {
		t.space = false
		m.emit(t)
		return
	}
	if t.quoted && b != '"' {
		return
	}
	switch t.space, t.quoted = false, false; t.node.kind {
	case union:
		for _, t.node = range t.node.leaves(m.work) {
			m.step(t, b)
		}
	case literal:
		m.literal(t, b)
	case text:
		m.text(t, b)
	case number:
		m.number(t, b)
	case array:
		m.array(t, b)
	case record:
		m.record(t, b)
	case table:
		m.table(t, b)
	case until:
		m.until(t, b)
	case unless:
		m.unless(t, b)
	case tagged:
		m.tagged(t, b)
	case bare:
		m.bare(t, b)
	}
}

// follow moves t to the first word that goes on with b. Words are sorted, so a whole one comes before longer ones.
func (t *thread) follow(b byte) (found, whole bool) {
	words, at := t.node.words[t.index:], int(t.offset)
	start := words[0][:at]
	i := sort.Search(len(words), func(i int) bool {
		return !strings.HasPrefix(words[i], start) || len(words[i]) > at && words[i][at] >= b
	})
	if i == len(words) || !strings.HasPrefix(words[i], start) || words[i][at] != b {
		return false, false
	}
	t.index, t.offset = t.index+int32(i), t.offset+1
	return true, len(words[i]) == at+1
}

func (m *machine) literal(t thread, b byte) {
	m.work.spend(int(t.offset) / 64)
	found, whole := t.follow(b)
	if whole {
		m.finish(t)
	}
	if words := t.node.words[t.index:]; found && (!whole || len(words) > 1 && strings.HasPrefix(words[1], words[0])) {
		m.emit(t)
	}
}

func (m *machine) unless(t thread, b byte) {
	if b == flag[0] {
		return
	}
	if t.phase == opening {
		m.work.spend(int(t.offset) / 64)
		found, whole := t.follow(b)
		if whole {
			return
		}
		if !found {
			t.phase = inside
		}
	}
	m.emit(t)
}

// inMarker reports whether the part of a mark that t has read has a marker in it. There is then no way back.
func (t thread) inMarker() bool { return strings.Contains(t.node.words[t.index][:t.offset], flag) }

func (m *machine) until(t thread, b byte) {
	m.work.spend(int(t.offset) / 64)
	late := m.taken >= t.node.most
	found, whole := t.follow(b)
	if !found && !late && !t.inMarker() {
		t.index, t.offset = 0, 0
		if found, whole = t.follow(b); !found && b != flag[0] {
			m.emit(t)
		}
	}
	if whole {
		m.finish(t)
	} else if found {
		m.emit(t)
	}
}

func (m *machine) array(t thread, b byte) {
	n := t.node
	switch {
	case t.phase != opening && b == ']' && t.index >= n.least:
		m.finish(t)
	case t.phase == opening && b == '[', t.phase == between && b == ',':
		if b == '[' && n.least == 0 {
			m.emit(thread{node: n, below: t.below, phase: empty})
		}
		if t.index++; t.index <= n.most {
			m.descend(t, thread{node: n.item(t.index - 1), space: b == ','}, between)
		}
	}
}

func (m *machine) table(t thread, b byte) {
	n := t.node
	switch {
	case (t.phase == empty || t.phase == between) && b == '}':
		m.finish(t)
	case t.phase == colon && b == ':':
		m.descend(t, thread{node: n.rest, space: true}, between)
	case t.phase == opening && b == '{', t.phase == between && b == ',':
		if b == '{' {
			m.emit(thread{node: n, below: t.below, phase: empty})
		}
		if n.rest.possible {
			m.descend(t, thread{node: n.keys, space: b == ',', quoted: true}, colon)
		}
	}
}

func (m *machine) record(t thread, b byte) {
	n := t.node
	switch {
	case t.phase == inside:
		m.key(t, b)
	case t.phase != opening && b == '}' && t.index >= n.needed:
		m.finish(t)
	case t.phase == opening && b == '{', t.phase == between && b == ',':
		if b == '{' && n.needed == 0 {
			m.emit(thread{node: n, below: t.below, phase: empty})
		}
		if int(t.index) < len(n.properties) {
			m.emit(thread{node: n, below: t.below, phase: inside, index: t.index, space: b == ','})
		}
	}
}

// key moves to the first property that starts as the text does, passing over optional ones only.
func (m *machine) key(t thread, b byte) {
	at := int(t.offset)
	start := t.node.properties[t.index].key[:at]
	for _, p := range t.node.properties[t.index:] {
		m.work.spend(1 + at/64)
		switch matches := len(p.key) > at && p.key[at] == b && strings.HasPrefix(p.key, start); {
		case matches && len(p.key) == at+1:
			if t.index++; t.node.kind == tagged {
				m.beginValue(t, p.value)
			} else {
				m.descend(t, thread{node: p.value, space: true}, between)
			}
		case matches:
			t.offset++
			m.emit(t)
		case !p.required:
			t.index++
			continue
		}
		return
	}
}
