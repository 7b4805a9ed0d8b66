package template

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const maxPrecision = 99

var (
	percentField = regexp.MustCompile(`%(?:\((\w+)\))?([-+0]*\d{0,2}(?:\.\d{1,2})?)(.?)`)
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{([^{}:]*)(?::([+0]*\d{0,2}(?:\.\d{1,2})?)([^{}]*))?\}`)
)

// fill replaces each field of a format. The rest keeps its origin, and so does each value.
func (r *run) fill(format origin.Text, field *regexp.Regexp, write func(parts []string) origin.Text) origin.Text {
	r.spendEach(format.Len(), stepCost)
	var out origin.Builder
	done := 0
	for _, at := range field.FindAllStringIndex(format.String(), -1) {
		out.Add(format.Slice(done, at[0]))
		out.Add(r.spent(write(field.FindStringSubmatch(format.String()[at[0]:at[1]]))))
		done = at[1]
	}
	out.Add(format.From(done))
	return out.Text()
}

// argument returns the one that a field names, or else the next.
func (a arguments) argument(name string, next *int) any {
	position, err := strconv.Atoi(name)
	if name == "" {
		position, *next = *next, *next+1
	} else if err != nil || position < 0 {
		position = len(a.list)
	}
	value := a.get(position, name, function(nil))
	if is[function](value) {
		fail("a format has no value for its field %.40q", name)
	}
	return value
}

// printf is Python's % operator.
func (r *run) printf(format origin.Text, a arguments) origin.Text {
	next := 0
	return r.fill(format, percentField, func(parts []string) origin.Text {
		if parts[3] == "%" {
			return origin.Own("%")
		}
		return r.convert(a.argument(parts[1], &next), parts[2], parts[3])
	})
}

// format is Python's str.format.
func (r *run) format(format origin.Text, a arguments) origin.Text {
	next := 0
	return r.fill(format, braceField, func(parts []string) origin.Text {
		if parts[0] == "{{" || parts[0] == "}}" {
			return origin.Own(parts[0][:1])
		}
		value := a.argument(parts[1], &next)
		if parts[2]+parts[3] == "" {
			return r.str(value)
		}
		return r.convert(value, parts[2], parts[3])
	})
}

func (r *run) convert(value any, flags, verb string) origin.Text {
	n, isNumber := number(value)
	switch {
	case verb == "s" && flags == "":
		return r.str(value)
	case verb == "d" && isNumber:
		return origin.Own(fmt.Sprintf("%"+flags+"d", int(n)))
	case verb == "f" && isNumber:
		return origin.Given(fmt.Sprintf("%"+flags+"f", n))
	}
	panic(failed("the format %.40q is not supported for %s", flags+verb, describe(value)))
}

// title starts a word after each character that parts two.
func title(text origin.Text, parts func(rune) bool) origin.Text {
	starts := true
	return text.Map(func(run string) string {
		return strings.Map(func(c rune) rune {
			change := unicode.ToLower
			if starts {
				change = unicode.ToTitle
			}
			starts = parts(c)
			return change(c)
		}, run)
	})
}
