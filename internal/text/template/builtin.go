package template

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

func globals(now time.Time) map[string]any {
	return map[string]any{
		"raise_exception": function(func(r *run, a arguments) any {
			panic(failed("it says %.300q", r.str(a.get(0, "message", ""))))
		}),
		"strftime_now": function(func(r *run, a arguments) any {
			format := as[string](a.get(0, "format", nil))
			r.spendEach(len(format), stepCost)
			return strftime(now, format)
		}),
		"namespace": function(func(r *run, a arguments) any { return namespace{r.newDict(a)} }),
		"dict":      function(func(r *run, a arguments) any { return r.newDict(a) }),
		"range":     function(numbers),
	}
}

func (r *run) newDict(a arguments) *Dict {
	d := &Dict{}
	for _, pair := range slices.Concat(r.pairs(as[*Dict](a.get(0, "", d))), r.pairs(a.named)) {
		d.set(r.item(pair, 0), r.item(pair, 1))
	}
	return d
}

func numbers(r *run, a arguments) any {
	start, stop, step := 0, as[int](a.get(0, "", nil)), as[int](a.get(2, "", 1))
	if len(a.list) > 1 {
		start, stop = stop, as[int](a.list[1])
	}
	if step == 0 {
		fail("a range's step cannot be zero")
	}
	var items []any
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		r.spend(2 * stepCost)
		items = append(items, i)
	}
	return items
}

func strftime(now time.Time, format string) string {
	layouts := map[string]string{
		"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "e": "_2", "j": "002",
		"B": "January", "b": "Jan", "A": "Monday", "a": "Mon", "H": "15", "I": "03", "M": "04", "S": "05", "p": "PM",
		"F": "2006-01-02", "T": "15:04:05", "%": "%", "Z": "", "z": "", // Python's now() has no zone
	}
	var out strings.Builder
	for {
		text, rest, found := strings.Cut(format, "%")
		if out.WriteString(text); !found {
			return out.String()
		}
		code := rest[:min(len(rest), 1)]
		if code == "-" {
			code = rest[:min(len(rest), 2)]
		}
		layout, ok := layouts[code]
		if !ok {
			fail("the date format %q is not supported", "%"+code)
		}
		out.WriteString(now.Format(layout))
		format = rest[len(code):]
	}
}

// methodOf returns a bound method, or nil if value has none of that name.
func methodOf(value any, name string) function {
	switch v := value.(type) {
	case string:
		if slices.Contains([]string{
			"strip", "lstrip", "rstrip", "upper", "lower", "capitalize", "startswith", "endswith",
			"split", "replace", "join", "find", "count",
		}, name) {
			return func(r *run, a arguments) any { return r.stringMethod(v, name, a) }
		}
	case *Dict:
		if slices.Contains([]string{"get", "items", "keys", "values"}, name) {
			return func(r *run, a arguments) any { return r.dictMethod(v, name, a) }
		}
	}
	return nil
}

func (r *run) dictMethod(d *Dict, name string, a arguments) any {
	switch name {
	case "get":
		if value, ok := d.get(r.key(a.get(0, "", nil))); ok {
			return value
		}
		return a.get(1, "", nil)
	case "items":
		return r.pairs(d)
	case "keys":
		return d.keys
	}
	return mapped(r.pairs(d), func(pair any) any { return r.item(pair, 1) })
}

func mapped[T any](items []T, change func(T) any) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = change(item)
	}
	return out
}

func (r *run) stringMethod(text, name string, a arguments) any {
	r.spend(len(text))
	first := a.get(0, "", nil)
	if len(a.list) > 1 && name != "split" && name != "replace" {
		fail("%s with more than one argument is not supported", name)
	}
	switch name {
	case "strip", "lstrip", "rstrip":
		return r.strip(text, name, a.get(0, "chars", nil))
	case "upper":
		return strings.ToUpper(text)
	case "lower":
		return strings.ToLower(text)
	case "capitalize":
		_, size := utf8.DecodeRuneInString(text)
		return strings.ToTitle(text[:size]) + strings.ToLower(text[size:])
	case "startswith":
		return r.hasAffix(text, first, strings.HasPrefix)
	case "endswith":
		return r.hasAffix(text, first, strings.HasSuffix)
	case "split":
		return r.split(text, a.get(0, "sep", nil), as[int](a.get(1, "maxsplit", -1)))
	case "join":
		return r.join(r.items(first), text)
	case "count":
		return strings.Count(text, as[string](first))
	case "find":
		if at := strings.Index(text, as[string](first)); at >= 0 {
			return utf8.RuneCountInString(text[:at])
		}
		return -1
	}
	old, replacement := as[string](first), as[string](a.get(1, "new", nil))
	r.spendEach(strings.Count(text, old), 4+len(replacement))
	return strings.Replace(text, old, replacement, as[int](a.get(2, "count", -1)))
}

func (r *run) strip(text, name string, chars any) string {
	unwanted := isSpace
	if chars != nil {
		set := as[string](chars)
		unwanted = func(char rune) bool {
			r.spend(len(set))
			return strings.ContainsRune(set, char)
		}
	}
	if name != "rstrip" {
		text = strings.TrimLeftFunc(text, unwanted)
	}
	if name != "lstrip" {
		text = strings.TrimRightFunc(text, unwanted)
	}
	return text
}

func (r *run) hasAffix(text string, affixes any, has func(string, string) bool) bool {
	if is[string](affixes) {
		affixes = []any{affixes}
	}
	return slices.ContainsFunc(r.items(affixes), func(affix any) bool {
		r.spend(len(as[string](affix)))
		return has(text, as[string](affix))
	})
}

func (r *run) split(text string, separator any, limit int) (parts []any) {
	if separator == "" {
		fail("cannot split on an empty string")
	}
	for ; ; limit-- {
		r.spend(2 * stepCost)
		at, width := 0, 0
		if separator != nil {
			at, width = strings.Index(text, as[string](separator)), len(as[string](separator))
		} else if text = strings.TrimLeftFunc(text, isSpace); text != "" {
			at = strings.IndexFunc(text, isSpace)
		} else {
			return parts
		}
		if at < 0 || limit == 0 {
			return append(parts, text)
		}
		parts, text = append(parts, text[:at]), text[at+width:]
	}
}
