package grammar

import (
	"math/bits"
	"strings"
	"unicode"
)

const (
	escapeLetters = `"\/bfnrt`
	escapedBytes  = "\"\\/\b\f\n\r\t"
	// Half a surrogate pair is not a character, and strict parsers refuse it. So pairs are written in UTF-8.
	firstSurrogate, lastSurrogate = 0xd800, 0xdfff
)

// A partial is the start of a character, in UTF-8 or after \u.
type partial struct {
	value, least rune
	missing      uint8 // bits
}

// span is the characters that it may become.
func (p partial) span() (low, high rune) {
	low, high = max(p.value<<p.missing, p.least), min((p.value+1)<<p.missing-1, unicode.MaxRune)
	if low >= firstSurrogate && high <= lastSurrogate {
		return 1, 0
	}
	return low, high
}

// text counts characters in index.
func (m *machine) text(t thread, b byte) {
	switch t.phase {
	case opening:
		if t.phase = inside; t.node.pattern != nil {
			t.place = t.node.pattern.start
		}
		if b == '"' {
			m.emit(t)
		}
	case inside:
		m.beginCharacter(t, b)
	case escape:
		if i := strings.IndexByte(escapeLetters, b); i >= 0 {
			m.character(t, inside, partial{value: rune(escapedBytes[i])})
		} else if b == 'u' {
			m.character(t, hexadecimal, partial{missing: 16})
		}
	case hexadecimal:
		if i := strings.IndexRune("0123456789abcdef", unicode.ToLower(rune(b))); i >= 0 {
			m.character(t, hexadecimal, partial{value: t.partial.value<<4 | rune(i), missing: t.partial.missing - 4})
		}
	case multibyte:
		if b>>6 == 0b10 {
			m.character(t, multibyte, partial{t.partial.value<<6 | rune(b&0x3f), t.partial.least, t.partial.missing - 6})
		}
	}
}

func (m *machine) beginCharacter(t thread, b byte) {
	switch length := bits.LeadingZeros8(^b); {
	case b == '"':
		if t.index >= t.node.least && (t.place == nil || t.place.shortest == 0) {
			m.finish(t)
		}
	case b == '\\':
		// A pattern's own letters need no escape, and it would only be a way to waste tokens.
		if t.place == nil || m.fits(t, 0, 0x1f) || m.fits(t, '"', '"') || m.fits(t, '\\', '\\') {
			m.character(t, escape, partial{missing: 16})
		}
	case length == 0 && b >= ' ':
		m.character(t, inside, partial{value: rune(b)})
	case length >= 2 && length <= 4:
		least := [...]rune{2: 0x80, 3: 0x800, 4: 0x10000}[length]
		m.character(t, multibyte, partial{rune(b) & (0x7f >> length), least, uint8(6 * (length - 1))})
	}
}

func (m *machine) fits(t thread, low, high rune) bool {
	room := t.node.most - t.index
	return low <= high && room > 0 && (t.place == nil || t.node.pattern.takes(t.place, low, high, room))
}

// character goes on to a phase if p is unfinished, and otherwise adds it to the string.
func (m *machine) character(t thread, next phase, p partial) {
	low, high := p.span()
	if p.missing > 0 {
		if t.phase, t.partial = next, p; m.fits(t, low, high) {
			m.emit(t)
		}
		return
	}
	t.phase, t.partial, t.index = inside, partial{}, t.index+1
	if low > high || t.index > t.node.most {
		return
	}
	if t.place != nil {
		if t.place = t.node.pattern.after(t.place, low); t.place.shortest > t.node.most-t.index || t.place.longest < t.node.least-t.index {
			return
		}
	}
	m.emit(t)
}
