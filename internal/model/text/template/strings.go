package template

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// plain returns a value that must be a string, without its origin.
func plain(value any) string { return as[origin.Text](value).String() }

// spent pays for reading a text.
func (r *run) spent(text origin.Text) origin.Text {
	r.spend(text.Len())
	return text
}

func (r *run) stringMethod(text origin.Text, name string, a arguments) any {
	r.spend(text.Len())
	if name == "format" {
		return r.format(text, a)
	}
	first := a.get(0, "", nil)
	if len(a.list) > 1 && name != "split" && name != "replace" {
		fail("%s with more than one argument is not supported", name)
	}
	switch name {
	case "strip", "lstrip", "rstrip":
		return r.strip(text, name, a.get(0, "chars", nil))
	case "upper":
		return text.Map(strings.ToUpper)
	case "lower":
		return text.Map(strings.ToLower)
	case "title":
		return title(text, func(c rune) bool { return !unicode.IsUpper(c) && !unicode.IsLower(c) })
	case "capitalize":
		_, size := utf8.DecodeRuneInString(text.String())
		return origin.Concat(text.Slice(0, size).Map(strings.ToTitle), text.From(size).Map(strings.ToLower))
	case "startswith", "endswith":
		return r.hasAffix(text, first, name == "endswith")
	case "split":
		return r.split(text, a.get(0, "sep", nil), as[int](a.get(1, "maxsplit", -1)))
	case "join":
		return r.join(r.items(first), text)
	case "count":
		count := 0
		r.eachMatch(text, plain(first), -1, func(int) { count++ })
		return count
	case "find":
		if at := r.index(text, plain(first)); at >= 0 {
			return utf8.RuneCountInString(text.String()[:at])
		}
		return -1
	}
	return r.replace(text, plain(first), as[origin.Text](a.get(1, "new", nil)), as[int](a.get(2, "count", -1)))
}

// index finds a word. A template that looks for a marker, as Qwen3's does for the end of a thought, does not find
// a caller's mention of it: it would drop the text before, or write the real marker in its place.
func (r *run) index(text origin.Text, word string) int {
	if marker := strings.TrimSpace(word); r.isMarker(marker) {
		margin := strings.Index(word, marker)
		for from := 0; ; from += len(word) {
			next := strings.Index(text.String()[from:], word)
			if next < 0 {
				return -1
			}
			if from += next; text.Slice(from+margin, from+margin+len(marker)).IsOwn() {
				return from
			}
		}
	}
	return strings.Index(text.String(), word)
}

// eachMatch visits up to limit matches, or all if it is negative. The empty word matches round every character.
func (r *run) eachMatch(text origin.Text, word string, limit int, visit func(at int)) {
	for at := 0; limit != 0 && at <= text.Len(); limit-- {
		next := r.index(text.From(at), word)
		if next < 0 {
			return
		}
		r.spend(4)
		visit(at + next)
		if at += next + len(word); word == "" {
			_, size := utf8.DecodeRuneInString(text.String()[at:])
			at += max(size, 1)
		}
	}
}

func (r *run) replace(text origin.Text, old string, replacement origin.Text, limit int) origin.Text {
	r.spendEach(strings.Count(text.String(), old), replacement.Len())
	var out origin.Builder
	done := 0
	r.eachMatch(text, old, limit, func(at int) {
		out.Add(text.Slice(done, at))
		out.Add(replacement)
		done = at + len(old)
	})
	out.Add(text.From(done))
	return out.Text()
}

func (r *run) strip(text origin.Text, name string, chars any) origin.Text {
	unwanted := isSpace
	if chars != nil {
		set := plain(chars)
		unwanted = func(char rune) bool {
			r.spend(len(set))
			return strings.ContainsRune(set, char)
		}
	}
	if name != "rstrip" {
		text = text.From(text.Len() - len(strings.TrimLeftFunc(text.String(), unwanted)))
	}
	if name != "lstrip" {
		text = text.Slice(0, len(strings.TrimRightFunc(text.String(), unwanted)))
	}
	return text
}

func (r *run) hasAffix(text origin.Text, affixes any, atEnd bool) bool {
	if is[origin.Text](affixes) {
		affixes = []any{affixes}
	}
	return slices.ContainsFunc(r.items(affixes), func(affix any) bool {
		word := plain(affix)
		r.spend(len(word))
		size := min(len(word), text.Len())
		if atEnd {
			return r.index(text.From(text.Len()-size), word) == 0
		}
		return r.index(text.Slice(0, size), word) == 0
	})
}

func (r *run) split(text origin.Text, separator any, limit int) (parts []any) {
	if separator != nil && plain(separator) == "" {
		fail("cannot split on an empty string")
	}
	for ; ; limit-- {
		r.spend(2 * stepCost)
		at, width := 0, 0
		if separator != nil {
			at, width = r.index(text, plain(separator)), len(plain(separator))
		} else if text = r.strip(text, "lstrip", nil); text.Len() > 0 {
			at = strings.IndexFunc(text.String(), isSpace)
		} else {
			return parts
		}
		if at < 0 || limit == 0 {
			return append(parts, text)
		}
		parts, text = append(parts, text.Slice(0, at)), text.From(at+width)
	}
}

func (r *run) join(items []any, separator origin.Text) origin.Text {
	var out origin.Builder
	for i, item := range items {
		part := r.str(item)
		if r.spend(part.Len() + separator.Len()); i > 0 {
			out.Add(separator)
		}
		out.Add(part)
	}
	return out.Text()
}

func (r *run) repeat(text origin.Text, count int) origin.Text {
	count = max(count, 0)
	r.spendEach(count, text.Len())
	return text.Repeat(count)
}

// characters returns where each starts.
func characters(text origin.Text) []int32 {
	starts := make([]int32, 0, utf8.RuneCountInString(text.String()))
	for at := range text.String() {
		starts = append(starts, int32(at))
	}
	return starts
}

func characterAt(text origin.Text, start int32) origin.Text {
	_, size := utf8.DecodeRuneInString(text.String()[start:])
	return text.Slice(int(start), int(start)+size)
}
