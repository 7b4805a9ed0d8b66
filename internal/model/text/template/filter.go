package template

import (
	"math"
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
	case "float":
		return r.toFloat(value, a.get(0, "default", 0.0))
	case "abs":
		if r.order(value, 0) < 0 {
			return r.arithmetic("-", 0, value)
		}
		return value
	case "round":
		return round(value, a)
	case "title":
		return title(r.spent(r.str(value)), func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) })
	case "format":
		return r.printf(r.str(value), a)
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
	case "min", "max", "sort", "unique", "dictsort":
		return r.rank(name, value, a)
	case "sum":
		total := a.get(1, "start", 0)
		for _, item := range r.items(value) {
			total = r.arithmetic("+", total, r.path(item, a.get(0, "attribute", nil)))
		}
		return total
	case "map":
		return mapped(r.items(value), func(item any) any { return r.mapItem(item, a) })
	case "select", "reject", "selectattr", "rejectattr":
		return r.choose(name, value, a.list)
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
	if n, ok := r.toFloat(value, nil).(float64); ok {
		return int(n)
	}
	return fallback
}

func (r *run) toFloat(value, fallback any) any {
	if n, ok := number(value); ok {
		return n
	}
	if text, ok := value.(origin.Text); ok {
		if n, err := strconv.ParseFloat(strings.TrimSpace(r.spent(text).String()), 64); err == nil {
			return n
		}
	}
	return fallback
}

func round(value any, a arguments) any {
	digits, method := min(max(as[int](a.get(0, "precision", 0)), 0), maxPrecision), plain(a.get(1, "method", origin.Own("common")))
	if is[int](value) && method == "common" {
		return value
	}
	n, isNumber := number(value)
	switch scale := math.Pow10(digits); {
	case !isNumber:
		fail("cannot round %s", describe(value))
	case method == "ceil":
		return math.Ceil(n*scale) / scale
	case method == "floor":
		return math.Floor(n*scale) / scale
	}
	n, _ = strconv.ParseFloat(strconv.FormatFloat(n, 'f', digits, 64), 64) // It is a number.
	return n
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
	case "sameas": // Templates ask this only of true, false and none.
		other := a.get(0, "other", nil)
		if other != nil && !is[bool](other) {
			fail("sameas is supported only with true, false and none")
		}
		return is[bool](value) == is[bool](other) && r.equal(value, other)
	case "boolean":
		return is[bool](value)
	case "integer":
		return is[int](value) || is[longInteger](value)
	case "float":
		return is[float64](value)
	case "number":
		_, ok := number(value)
		return ok || is[longInteger](value)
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
