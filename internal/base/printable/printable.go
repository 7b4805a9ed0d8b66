// Package printable keeps other people's text from acting on a terminal or a log.
package printable

import (
	"strings"
	"unicode"
)

const maxLineRunes = 500

// Text drops control characters, but keeps line feeds and tabs.
func Text(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, s)
}

// Line is Text on one line of bounded length.
func Line(s string) string {
	runes := []rune(strings.Join(strings.Fields(Text(s)), " "))
	if len(runes) > maxLineRunes {
		return string(runes[:maxLineRunes]) + "…"
	}
	return string(runes)
}

// ShortID is the end of a peer ID, enough to tell peers apart on a screen.
func ShortID(id string) string { return id[max(len(id)-6, 0):] }
