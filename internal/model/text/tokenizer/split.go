package tokenizer

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A splitter is a pre-tokenizer. First says whether text starts the whole input.
type splitter func(text string, first bool, limit *allowance) ([]string, error)

// gpt2Words is ByteLevel's built-in pattern. It runs in linear time, so needs no timeout.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func (t *Tokenizer) loadSplitters(steps []component) error {
	for _, step := range steps {
		s, err := t.newSplitter(step)
		if err != nil {
			return err
		}
		t.splitters = append(t.splitters, s)
	}
	return nil
}

func (t *Tokenizer) newSplitter(step component) (splitter, error) {
	switch step.Type {
	case "ByteLevel":
		return byteLevel(step), nil
	case "Metaspace":
		return metaspace(step)
	case "Digits":
		if step.IndividualDigits {
			return splitOn(findRunes(unicode.IsNumber), isolated, false), nil
		}
		return splitOn(findRunes(unicode.IsNumber), contiguous, false), nil
	case "Split":
		how, ok := map[string]behavior{
			"Isolated": isolated, "Removed": removed, "Contiguous": contiguous,
			"MergedWithPrevious": withPrevious, "MergedWithNext": withNext,
		}[step.Behavior]
		if !ok {
			return nil, unsupported("the split behaviour", step.Behavior)
		}
		find, err := step.Pattern.compile(t.patience)
		return splitOn(find, how, step.Invert), err
	}
	return nil, unsupported("the pre-tokenizer", step.Type)
}

// behavior says what a split does with its matches.
type behavior int

const (
	isolated behavior = iota
	removed
	contiguous
	withPrevious
	withNext
)

// joins says whether two neighbouring parts, each a match or not, make one word.
func (b behavior) joins(left, right bool) bool {
	return b == contiguous && left == right || b == withPrevious && !left && right || b == withNext && left && !right
}

func splitOn(find finder, how behavior, invert bool) splitter {
	return func(text string, _ bool, limit *allowance) ([]string, error) {
		found, err := find(text, limit)
		if err != nil {
			return nil, err
		}
		words := make([]string, 0, len(found)+1)
		start, end, lastMatched := 0, 0, false
		finishWord := func() {
			if start < end && (how != removed || !lastMatched) {
				words = append(words, text[start:end])
			}
			start = end
		}
		add := func(partEnd int, matched bool) {
			if !how.joins(lastMatched, matched) {
				finishWord()
			}
			end, lastMatched = partEnd, matched
		}
		for _, match := range found {
			if end < match.start {
				add(match.start, invert)
			}
			add(match.end, !invert)
		}
		if end < len(text) {
			add(len(text), invert)
		}
		finishWord()
		return words, nil
	}
}

func whole(text string, _ bool, _ *allowance) ([]string, error) { return []string{text}, nil }

// byteAlphabet gives each byte the printable character that stands for it in a vocabulary.
func byteAlphabet() (alphabet [256]rune) {
	spare := rune(256)
	for b := range rune(256) {
		alphabet[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			alphabet[b] = spare
			spare++
		}
	}
	return alphabet
}

func byteLevel(step component) splitter {
	alphabet, split := byteAlphabet(), splitter(whole)
	if trueByDefault(step.UseRegex) {
		split = splitOn(findRegexp(regexp2.MustCompile(gpt2Words)), isolated, false)
	}
	return func(text string, first bool, limit *allowance) ([]string, error) {
		if trueByDefault(step.AddPrefixSpace) && !strings.HasPrefix(text, " ") {
			text = " " + text
		}
		words, err := split(text, first, limit)
		var spelt []byte
		for i, word := range words {
			spelt = spelt[:0]
			for j := range len(word) {
				spelt = utf8.AppendRune(spelt, alphabet[word[j]])
			}
			words[i] = string(spelt)
		}
		return words, err
	}
}

// scheme says when Metaspace puts its marker before a text, in old files and new.
func (c component) scheme() string {
	switch {
	case !trueByDefault(c.AddPrefixSpace):
		return "never"
	case c.PrependScheme == "":
		return "always"
	}
	return c.PrependScheme
}

func metaspace(step component) (splitter, error) {
	marker, scheme, split := step.Replacement, step.scheme(), splitter(whole)
	if utf8.RuneCountInString(marker) != 1 {
		return nil, errors.New("the Metaspace replacement must be one character")
	}
	if scheme != "always" && scheme != "first" && scheme != "never" {
		return nil, unsupported("the prepend scheme", scheme)
	}
	if trueByDefault(step.Split) {
		split = splitOn(findString(marker), withNext, false)
	}
	return func(text string, first bool, limit *allowance) ([]string, error) {
		text = strings.ReplaceAll(text, " ", marker)
		if (scheme == "always" || scheme == "first" && first) && !strings.HasPrefix(text, marker) {
			text = marker + text
		}
		return split(text, first, limit)
	}, nil
}
