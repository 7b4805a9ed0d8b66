package template

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

func (r *run) filter(name string, value any, a arguments) any {
	r.enter()
	defer r.leave()
	switch name {
	case "default", "d":
		if is[undefined](value) || truthy(a.get(1, "boolean", false)) && !truthy(value) {
			return a.get(0, "default_value", origin.Text{})
		}
		return value
	case "string", "safe":
		return r.str(value)
	case "trim":
		return r.stringMethod(r.str(value), "strip", a)
	case "upper", "lower", "capitalize", "replace":
		return r.stringMethod(r.str(value), name, a)
	case "indent":
		return r.indent(r.str(value), a)
	case "tojson":
		return r.toJSON(value, a)
	case "int":
		return r.toInt(value, a.get(0, "default", 0))
	case "length", "count":
		return r.length(value)
	case "items":
		if is[undefined](value) {
			return []any{}
		}
		return r.pairs(as[*Dict](value))
	}
	return r.listFilter(name, value, a)
}

func (r *run) listFilter(name string, value any, a arguments) any {
	switch name {
	case "list":
		return r.items(value)
	case "first":
		return r.item(r.items(value), 0)
	case "last":
		return r.item(r.items(value), -1)
	case "reverse":
		return r.slice(value, nil, nil, -1)
	case "join":
		items := mapped(r.items(value), func(item any) any { return r.path(item, a.get(1, "attribute", nil)) })
		return r.join(items, r.str(a.get(0, "d", origin.Text{})))
	case "map":
		return mapped(r.items(value), func(item any) any { return r.mapItem(item, a) })
	case "select", "reject", "selectattr", "rejectattr":
		return r.choose(name, value, a.list)
	case "dictsort":
		if len(a.list) > 0 || a.named != nil && len(a.named.keys) > 0 {
			fail("dictsort with arguments is not supported")
		}
		key := func(pair any) any { return r.filter("lower", r.item(pair, 0), arguments{}) }
		return slices.SortedStableFunc(slices.Values(r.pairs(as[*Dict](value))), func(x, y any) int { return r.order(key(x), key(y)) })
	}
	panic(failed("the filter %.40q is not supported", name))
}

// path follows an attribute such as "function.name"; none leaves value as it is.
func (r *run) path(value, attribute any) any {
	if attribute == nil {
		return value
	}
	if !is[origin.Text](attribute) {
		return r.item(value, attribute)
	}
	for _, part := range r.split(as[origin.Text](attribute), origin.Own("."), -1) {
		value = r.item(value, part)
	}
	return value
}

func (r *run) mapItem(item any, a arguments) any {
	if len(a.list) > 0 {
		return r.filter(plain(a.list[0]), item, arguments{a.list[1:], a.named})
	}
	found := r.path(item, a.get(0, "attribute", nil))
	if is[undefined](found) {
		return a.get(0, "default", found)
	}
	return found
}

func (r *run) choose(name string, value any, args []any) (kept []any) {
	if !truthy(value) {
		return nil
	}
	var attribute any
	if strings.HasSuffix(name, "attr") && len(args) > 0 {
		attribute, args = args[0], args[1:]
	}
	for _, item := range r.items(value) {
		subject := r.path(item, attribute)
		passes := truthy(subject)
		if len(args) > 0 {
			passes = r.test(plain(args[0]), subject, arguments{list: args[1:]})
		}
		if passes == strings.HasPrefix(name, "select") {
			kept = append(kept, item)
		}
	}
	return kept
}

func (r *run) indent(text origin.Text, a arguments) origin.Text {
	margin := r.indentation(a.get(0, "width", 4))
	first, blank := truthy(a.get(1, "first", false)), truthy(a.get(2, "blank", false))
	r.spend(text.Len())
	newline := origin.Own("\n")
	lines := r.split(r.replace(text, "\r\n", newline, -1), newline, -1)
	for i, line := range lines {
		if i == 0 && first || i > 0 && (blank || truthy(line)) {
			lines[i] = r.join([]any{margin, line}, origin.Text{})
		}
	}
	return r.join(lines, newline)
}

func (r *run) toInt(value, fallback any) any {
	if n, ok := number(value); ok {
		return int(n)
	}
	if text, ok := value.(origin.Text); ok {
		r.spend(text.Len())
		if n, err := strconv.ParseFloat(strings.TrimSpace(text.String()), 64); err == nil {
			return int(n)
		}
	}
	return fallback
}

func (r *run) test(name string, value any, a arguments) bool {
	switch name {
	case "defined":
		return !is[undefined](value)
	case "undefined":
		return is[undefined](value)
	case "none":
		return value == nil
	case "true", "false":
		return is[bool](value) && truthy(value) == (name == "true")
	case "boolean":
		return is[bool](value)
	case "integer":
		return is[int](value)
	case "float":
		return is[float64](value)
	case "number":
		_, ok := number(value)
		return ok
	case "string":
		return is[origin.Text](value)
	case "mapping":
		return is[*Dict](value)
	case "callable":
		return is[function](value)
	case "iterable", "sequence":
		return is[origin.Text](value) || is[[]any](value) || is[*Dict](value) || is[undefined](value)
	case "odd", "even":
		return (as[int](value)%2 == 0) == (name == "even")
	case "divisibleby":
		return !truthy(r.arithmetic("%", value, a.get(0, "num", nil)))
	}
	return r.compare(comparisonOf(name), value, a.get(0, "", nil))
}

func comparisonOf(test string) string {
	switch test {
	case "==", "!=", "<", "<=", ">", ">=", "in":
		return test
	case "eq", "equalto":
		return "=="
	case "ne":
		return "!="
	case "lt", "lessthan":
		return "<"
	case "le":
		return "<="
	case "gt", "greaterthan":
		return ">"
	case "ge":
		return ">="
	}
	panic(failed("the test %.40q is not supported", test))
}
