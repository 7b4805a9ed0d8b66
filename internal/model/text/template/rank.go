package template

import (
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// rank is the filters that compare items, which ignore letter case unless they are told not to.
func (r *run) rank(name string, value any, a arguments) any {
	var exact, attribute, reverse any
	switch name {
	case "sort":
		reverse, exact, attribute = a.get(0, "reverse", false), a.get(1, "case_sensitive", false), a.get(2, "attribute", nil)
	case "dictsort":
		value, exact, attribute, reverse = r.pairs(as[*Dict](value)), a.get(0, "case_sensitive", false), 0, a.get(2, "reverse", false)
		if plain(a.get(1, "by", origin.Text{})) == "value" {
			attribute = 1
		}
	default:
		exact, attribute = a.get(0, "case_sensitive", false), a.get(1, "attribute", nil)
	}
	key := func(item any) any {
		r.spend(stepCost)
		found := r.path(item, attribute)
		if text, ok := found.(origin.Text); ok && !truthy(exact) {
			return r.spent(text).Map(strings.ToLower)
		}
		return found
	}
	order := func(x, y any) int {
		if truthy(reverse) {
			x, y = y, x
		}
		return r.order(key(x), key(y))
	}
	switch items := r.items(value); {
	case name == "unique":
		seen := &Dict{}
		return slices.DeleteFunc(slices.Clone(items), func(item any) bool {
			before := len(seen.keys)
			seen.set(r.key(key(item)), nil)
			return len(seen.keys) == before
		})
	case name == "sort" || name == "dictsort":
		return slices.SortedStableFunc(slices.Values(items), order)
	case len(items) == 0:
		return undefined{name}
	case name == "min":
		return slices.MinFunc(items, order)
	default:
		return slices.MaxFunc(items, order)
	}
}
