package printable

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTextAndLine(t *testing.T) {
	for _, c := range [][3]string{
		{"caf\u00e9 \U0001F469\u200d\U0001F4BB", "caf\u00e9 \U0001F469\u200d\U0001F4BB", "caf\u00e9 \U0001F469\u200d\U0001F4BB"},
		{" a\r\n\tb ", " a\n\tb ", "a b"},
		{"\x1b]0;title\x07\u009b2J", "]0;title2J", "]0;title2J"},
		{"a\u202eb\x9b", "ab\ufffd", "ab\ufffd"},
		{strings.Repeat("é", 501), strings.Repeat("é", 501), strings.Repeat("é", 500) + "…"},
	} {
		if text, line := Text(c[0]), Line(c[0]); text != c[1] || line != c[2] {
			t.Errorf("%q gave %q and %q", c[0], text, line)
		}
	}
}

func FuzzLine(f *testing.F) {
	f.Add("a\x1b[2J\u2028\xff")
	f.Fuzz(func(t *testing.T, s string) {
		line := Line(s)
		acts := func(r rune) bool { return r < ' ' || r >= 0x7f && r < 0xa0 || r >= 0x2028 && r <= 0x202e }
		if !utf8.ValidString(line) || strings.ContainsFunc(line, acts) || utf8.RuneCountInString(line) > maxLineRunes+1 {
			t.Fatalf("%q gave %q", s, line)
		}
	})
}
