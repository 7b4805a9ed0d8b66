package template

import (
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

func globals(now time.Time) map[string]any {
	return map[string]any{
		"raise_exception": function(func(r *run, a arguments) any {
			panic(failed("it says %.300q", r.str(a.get(0, "message", undefined{})).String()))
		}),
		"strftime_now": function(func(r *run, a arguments) any {
			format := plain(a.get(0, "format", nil))
			r.spendEach(len(format), stepCost)
			return origin.Given(strftime(now, format))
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
	case origin.Text:
		if slices.Contains([]string{
			"strip", "lstrip", "rstrip", "upper", "lower", "capitalize", "startswith", "endswith",
			"split", "replace", "join", "find", "count", "format", "title",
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
