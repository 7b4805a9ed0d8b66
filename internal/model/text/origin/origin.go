// Package origin keeps, for each byte of a prompt, whether the chat template wrote it or a caller gave it.
// Only the template's own bytes may spell a control token.
package origin

import (
	"iter"
	"strings"
)

// The bytes of a mask.
const (
	given = "-"
	own   = "+"
)

// Text is a string whose bytes each have an origin. The zero value is empty.
type Text struct {
	text string
	mask string // as long as text, or empty if all of it was given
}

// Given is text from a caller.
func Given(text string) Text { return Text{text: text} }

// Own is text that the template wrote, or that is trusted as if it had.
func Own(text string) Text { return Text{text, strings.Repeat(own, len(text))} }

func (t Text) String() string { return t.text }

// Len is in bytes.
func (t Text) Len() int { return len(t.text) }

// Slice is t[from:to].
func (t Text) Slice(from, to int) Text {
	if t.mask == "" {
		return Given(t.text[from:to])
	}
	return Text{t.text[from:to], t.mask[from:to]}
}

// From is t[at:].
func (t Text) From(at int) Text { return t.Slice(at, t.Len()) }

// IsOwn reports whether no byte was given.
func (t Text) IsOwn() bool { return len(t.mask) == len(t.text) && !strings.Contains(t.mask, given) }

// Runs yields the longest parts that each have one origin.
func (t Text) Runs() iter.Seq[Text] {
	return func(yield func(Text) bool) {
		for rest := t; rest.Len() > 0; {
			end := rest.Len()
			if rest.mask != "" {
				end -= len(strings.TrimLeft(rest.mask, rest.mask[:1]))
			}
			if !yield(rest.Slice(0, end)) {
				return
			}
			rest = rest.From(end)
		}
	}
}

// Derive returns text that was made from t, and so is own only if all of t is.
func (t Text) Derive(text string) Text {
	if t.IsOwn() {
		return Own(text)
	}
	return Given(text)
}

// Map changes each run by itself.
func (t Text) Map(change func(string) string) Text {
	var out Builder
	for run := range t.Runs() {
		out.Add(run.Derive(change(run.text)))
	}
	return out.Text()
}

// Repeat returns count copies of t.
func (t Text) Repeat(count int) Text {
	return Text{strings.Repeat(t.text, count), strings.Repeat(t.mask, count)}
}

// Concat joins texts.
func Concat(parts ...Text) Text {
	var out Builder
	for _, part := range parts {
		out.Add(part)
	}
	return out.Text()
}

// A Builder joins texts. The zero value is ready.
type Builder struct{ text, mask strings.Builder }

// Add appends t.
func (b *Builder) Add(t Text) {
	if t.mask != "" {
		b.pad()
		b.mask.WriteString(t.mask)
	}
	b.text.WriteString(t.text)
}

// pad extends the mask over the given bytes at the end.
func (b *Builder) pad() { b.mask.WriteString(strings.Repeat(given, b.text.Len()-b.mask.Len())) }

// Len is in bytes.
func (b *Builder) Len() int { return b.text.Len() }

// Text returns all that was added.
func (b *Builder) Text() Text {
	if b.mask.Len() > 0 {
		b.pad()
	}
	return Text{b.text.String(), b.mask.String()}
}
