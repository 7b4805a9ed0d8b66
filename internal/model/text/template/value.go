package template

import (
	"slices"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// undefined prints as nothing, is false and empty, and fails any other use.
type undefined struct{ name string }

// namespace is the only value that a template can change.
type namespace struct{ fields *Dict }

type function func(*run, arguments) any

type arguments struct {
	list  []any
	named *Dict
}

func (a arguments) get(position int, name string, fallback any) any {
	if position < len(a.list) {
		return a.list[position]
	}
	if value, ok := a.named.get(name); ok {
		return value
	}
	return fallback
}

// Dict is a mapping that keeps its keys in order, as Python's does.
type Dict struct {
	keys   []any
	values map[any]any
}

// NewDict makes a mapping from alternating keys, which are strings, and values.
func NewDict(pairs ...any) *Dict {
	d := &Dict{}
	for pair := range slices.Chunk(pairs, 2) {
		d.set(imported(pair[0]), imported(pair[1]))
	}
	return d
}

// imported takes a string that has no origin as a caller's.
func imported(value any) any {
	if text, ok := value.(string); ok {
		return origin.Given(text)
	}
	return value
}

// hashed leaves out a key's origin.
func hashed(key any) any {
	if text, ok := key.(origin.Text); ok {
		return text.String()
	}
	return key
}

func (d *Dict) get(key any) (any, bool) {
	if d == nil {
		return nil, false
	}
	value, ok := d.values[hashed(key)]
	return value, ok
}

func (d *Dict) set(key, value any) {
	if d.values == nil {
		d.values = map[any]any{}
	}
	if _, ok := d.values[hashed(key)]; !ok {
		d.keys = append(d.keys, key)
	}
	d.values[hashed(key)] = value
}

// key checks that a value can index a Dict, and pays for hashing it.
func (r *run) key(value any) any {
	switch v := value.(type) {
	case origin.Text:
		r.spend(v.Len())
	case nil, bool, int, float64:
	case undefined:
		return undefined{}
	default:
		fail("%s cannot be a key", describe(value))
	}
	return value
}

func (r *run) pairs(d *Dict) []any {
	r.spendEach(len(d.keys), 2*stepCost)
	pairs := make([]any, len(d.keys))
	for i, key := range d.keys {
		pairs[i] = []any{key, d.values[hashed(r.key(key))]}
	}
	return pairs
}

func describe(value any) string {
	switch v := value.(type) {
	case undefined:
		return "the undefined " + quote(v.name[:min(len(v.name), 40)])
	case nil:
		return "none"
	case bool:
		return "a boolean"
	case int, float64:
		return "a number"
	case origin.Text:
		return "a string"
	case []any:
		return "a list"
	case *Dict:
		return "a mapping"
	case function:
		return "a function"
	}
	return "an object"
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func as[T any](value any) T {
	typed, ok := value.(T)
	if !ok {
		fail("expected %s, not %s", describe(typed), describe(value))
	}
	return typed
}

func truthy(value any) bool {
	switch v := value.(type) {
	case nil, undefined:
		return false
	case origin.Text:
		return v.Len() > 0
	case []any:
		return len(v) > 0
	case *Dict:
		return len(v.keys) > 0
	}
	n, isNumber := number(value)
	return !isNumber || n != 0
}

func (r *run) length(value any) int {
	switch v := value.(type) {
	case origin.Text:
		r.spend(v.Len())
		return utf8.RuneCountInString(v.String())
	case []any:
		return len(v)
	}
	return len(r.items(value))
}

// items returns what a loop over value visits. Callers must not change it.
func (r *run) items(value any) (items []any) {
	switch v := value.(type) {
	case undefined:
	case []any:
		items = v
	case *Dict:
		items = v.keys
	case origin.Text:
		r.spendEach(v.Len(), 2*itemCost)
		for _, start := range characters(v) {
			items = append(items, characterAt(v, start))
		}
	default:
		fail("cannot loop over %s", describe(value))
	}
	r.spendEach(len(items), itemCost)
	return items
}

// attribute is value.name, where a method comes before an item.
func (r *run) attribute(value any, name string) any {
	if method := methodOf(value, name); method != nil {
		return method
	}
	return r.item(value, origin.Given(name))
}

// item is value[key].
func (r *run) item(value, key any) any {
	name, _ := hashed(key).(string)
	switch v := value.(type) {
	case undefined:
		fail("cannot look inside %s", describe(v))
	case namespace:
		return r.item(v.fields, key)
	case loopState:
		return v.field(name)
	case *Dict:
		if is[[]any](key) || is[*Dict](key) { // Hermes's template looks up a list of types.
			break
		}
		if found, ok := v.get(r.key(key)); ok {
			return found
		}
	case origin.Text:
		if i, ok := key.(int); ok {
			r.spendEach(v.Len(), 4)
			if start, ok := index(characters(v), i); ok {
				return characterAt(v, start)
			}
		}
	case []any:
		if i, ok := key.(int); ok {
			if found, ok := index(v, i); ok {
				return found
			}
		}
	}
	return undefined{name}
}

func index[T any](items []T, i int) (item T, ok bool) {
	if i < 0 {
		i += len(items)
	}
	if i < 0 || i >= len(items) {
		return item, false
	}
	return items[i], true
}

func (r *run) slice(value, start, stop, step any) any {
	if text, ok := value.(origin.Text); ok {
		r.spendEach(text.Len(), 8)
		var out origin.Builder
		for _, at := range sliceOf(characters(text), start, stop, step) {
			out.Add(characterAt(text, at))
		}
		return out.Text()
	}
	return sliceOf(r.items(as[[]any](value)), start, stop, step)
}

func sliceOf[T any](items []T, start, stop, step any) (out []T) {
	n, stride := len(items), 1
	if step != nil {
		if stride = min(max(as[int](step), -n-1), n+1); stride == 0 {
			fail("a slice's step cannot be zero")
		}
	}
	from, to := 0, n
	if stride < 0 {
		from, to = n-1, -1
	}
	low, high := min(from, to), max(from, to)
	resolve := func(bound any, fallback int) int {
		if bound == nil {
			return fallback
		}
		i := as[int](bound)
		if i < 0 {
			i += n
		}
		return min(max(i, low), high)
	}
	for i, end := resolve(start, from), resolve(stop, to); stride > 0 && i < end || stride < 0 && i > end; i += stride {
		out = append(out, items[i])
	}
	return out
}
