package client

import "strings"

// A Cutter finds the first of some marks in text that arrives in pieces. Where the pieces are cut makes no difference.
type Cutter struct {
	Marks []string
	held  string
}

// Push returns the text that is now known to come before any mark. Once a mark is whole it returns its index, and the
// text after it; until then, -1. The first mark to end wins, and of those the longest.
func (c *Cutter) Push(piece string) (before string, mark int, after string) {
	text, start, end := c.held+piece, 0, 0
	c.held, mark = "", -1
	for i, m := range c.Marks {
		if at := strings.Index(text, m); at >= 0 && (mark < 0 || at+len(m) < end || at+len(m) == end && at < start) {
			mark, start, end = i, at, at+len(m)
		}
	}
	if mark >= 0 {
		return text[:start], mark, text[end:]
	}
	for start < len(text) && !c.mayStart(text[start:]) {
		start++
	}
	c.held = text[start:]
	return text[:start], -1, ""
}

// mayStart reports whether some mark starts with text.
func (c *Cutter) mayStart(text string) bool {
	for _, m := range c.Marks {
		if strings.HasPrefix(m, text) {
			return true
		}
	}
	return false
}

// Flush returns the text that was held back because it might have begun a mark.
func (c *Cutter) Flush() (held string) {
	held, c.held = c.held, ""
	return held
}
