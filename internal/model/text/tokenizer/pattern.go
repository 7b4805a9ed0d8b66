package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

const maxPatternBytes = 4 << 10

type patternSpec struct{ String, Regex string }

// span is a range of bytes.
type span struct{ start, end int }

// A finder returns the successive matches of a pattern.
type finder func(text string, limit *allowance) ([]span, error)

func (p patternSpec) compile(patience time.Duration) (finder, error) {
	switch {
	case len(p.String)+len(p.Regex) > maxPatternBytes:
		return nil, fmt.Errorf("a pattern is over the limit of %d bytes", maxPatternBytes)
	case p.String != "":
		return findString(p.String), nil
	case p.Regex == "":
		return nil, errors.New("a pattern is empty")
	case strings.Contains(p.Regex, "&&"): // regexp2 would take it for two ampersands
		return nil, unsupported("the class intersection in the pattern", p.Regex)
	}
	// In Oniguruma, which the reference uses, ^ and $ match at every line.
	re, err := regexp2.Compile(p.Regex, regexp2.Multiline)
	if err != nil {
		return nil, unsupported("the pattern", p.Regex)
	}
	re.MatchTimeout = patience
	return findRegexp(re), nil
}

func findString(literal string) finder {
	return func(text string, _ *allowance) (found []span, _ error) {
		for at := 0; ; {
			i := strings.Index(text[at:], literal)
			if i < 0 {
				return found, nil
			}
			found = append(found, span{at + i, at + i + len(literal)})
			at += i + len(literal)
		}
	}
}

func findRunes(matches func(rune) bool) finder {
	return func(text string, _ *allowance) (found []span, _ error) {
		for at, r := range text {
			if matches(r) {
				found = append(found, span{at, at + utf8.RuneLen(r)})
			}
		}
		return found, nil
	}
}

func findRegexp(re *regexp2.Regexp) finder {
	return func(text string, limit *allowance) (found []span, _ error) {
		runes := []rune(text)
		index, offset := 0, 0
		offsetOf := func(target int) int {
			for ; index < target; index++ {
				offset += utf8.RuneLen(runes[index])
			}
			return offset
		}
		err := re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			start, length, _ := m.GroupRange(0)
			found = append(found, span{offsetOf(start), offsetOf(start + length)})
			return !limit.expired()
		})
		if err != nil || limit.expired() {
			return nil, errSlow // not err, which may quote the user's text
		}
		return found, nil
	}
}
