package template

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

func number(value any) (float64, bool) {
	switch v := value.(type) {
	case int:
		return float64(v), true
	case float64:
		return v, true
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}

func (r *run) arithmetic(symbol string, left, right any) any {
	switch {
	case symbol == "~", symbol == "+" && is[origin.Text](left) && is[origin.Text](right):
		return r.join([]any{left, right}, origin.Text{})
	case symbol == "%" && is[origin.Text](left):
		a := arguments{list: []any{right}}
		if values, isTuple := right.([]any); isTuple {
			a.list = values
		}
		a.named, _ = right.(*Dict)
		return r.printf(as[origin.Text](left), a)
	case symbol == "+" && is[[]any](left) && is[[]any](right):
		return slices.Concat(r.items(left), r.items(right))
	case symbol == "*" && is[int](left) && is[origin.Text](right):
		return r.repeat(as[origin.Text](right), as[int](left))
	case symbol == "*" && is[origin.Text](left) && is[int](right):
		return r.repeat(as[origin.Text](left), as[int](right))
	}
	x, leftOK := number(left)
	y, rightOK := number(right)
	if !leftOK || !rightOK {
		fail("cannot apply %s to %s and %s", symbol, describe(left), describe(right))
	}
	result := calculate(symbol, x, y)
	if symbol == "/" || is[float64](left) || is[float64](right) {
		return result
	}
	if math.Abs(result) >= 1<<53 {
		fail("a number is too large")
	}
	return int(result)
}

func calculate(symbol string, x, y float64) float64 {
	switch {
	case symbol == "+":
		return x + y
	case symbol == "-":
		return x - y
	case symbol == "*":
		return x * y
	case y == 0:
		panic(failed("division by zero"))
	case symbol == "/":
		return x / y
	case symbol == "//":
		return math.Floor(x / y)
	}
	return x - y*math.Floor(x/y)
}

func (r *run) compare(symbol string, left, right any) bool {
	switch symbol {
	case "==":
		return r.equal(left, right)
	case "!=":
		return !r.equal(left, right)
	case "in":
		return r.contains(right, left)
	case "not in":
		return !r.contains(right, left)
	}
	order := r.order(left, right)
	return order < 0 && symbol[0] == '<' || order > 0 && symbol[0] == '>' || order == 0 && len(symbol) == 2
}

func (r *run) order(left, right any) int {
	x, leftOK := number(left)
	y, rightOK := number(right)
	if leftOK && rightOK {
		return cmp.Compare(x, y)
	}
	if !is[origin.Text](left) || !is[origin.Text](right) {
		fail("cannot order %s and %s", describe(left), describe(right))
	}
	a, b := plain(left), plain(right)
	r.spend(min(len(a), len(b)))
	return strings.Compare(a, b)
}

func (r *run) equal(left, right any) bool {
	r.enter()
	defer r.leave()
	switch a := left.(type) {
	case nil:
		return right == nil
	case undefined:
		return is[undefined](right)
	case origin.Text:
		return is[origin.Text](right) && r.order(a, right) == 0
	case []any:
		b, ok := right.([]any)
		return ok && slices.EqualFunc(a, b, r.equal)
	case *Dict:
		b, ok := right.(*Dict)
		return ok && len(a.keys) == len(b.keys) && !slices.ContainsFunc(a.keys, func(key any) bool {
			other, ok := b.get(r.key(key))
			return !ok || !r.equal(a.values[hashed(key)], other)
		})
	}
	x, leftOK := number(left)
	y, rightOK := number(right)
	return leftOK && rightOK && x == y
}

func (r *run) contains(container, member any) bool {
	if text, ok := container.(origin.Text); ok {
		r.spend(text.Len() + len(plain(member)))
		return r.index(text, plain(member)) >= 0
	}
	return slices.ContainsFunc(r.items(container), func(item any) bool { return r.equal(item, member) })
}
