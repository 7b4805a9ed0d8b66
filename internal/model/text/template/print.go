package template

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// str is Python's str.
func (r *run) str(value any) origin.Text {
	switch v := value.(type) {
	case origin.Text:
		return v
	case undefined:
		return origin.Text{}
	case int: // A template may number its markers.
		return origin.Own(strconv.Itoa(v))
	}
	return printer{comma: ", ", colon: ": "}.print(r, value)
}

func (r *run) toJSON(value any, a arguments) origin.Text {
	p := printer{json: true, comma: ", ", colon: ": "}
	p.ascii, p.sorted = truthy(a.get(0, "ensure_ascii", false)), truthy(a.get(3, "sort_keys", false))
	if indent := a.get(1, "indent", nil); indent != nil {
		p.comma, p.multiline, p.indent = ",", true, r.indentation(indent)
	}
	if separators := a.get(2, "separators", nil); separators != nil {
		p.comma, p.colon = plain(r.item(separators, 0)), plain(r.item(separators, 1))
	}
	return p.print(r, value)
}

func (r *run) indentation(width any) origin.Text {
	if count, ok := width.(int); ok {
		return r.repeat(origin.Own(" "), count)
	}
	return as[origin.Text](width)
}

// printer writes values as Python's repr or json.dumps does. Whoever made the value, the result is data, with no marker in it.
type printer struct {
	json, ascii, sorted, multiline bool
	comma, colon                   string
	indent                         origin.Text
}

func (p printer) print(r *run, value any) origin.Text {
	return r.capture(func(r *run) jump { p.value(r, value, 0); return onward })
}

func (p printer) value(r *run, value any, level int) {
	r.enter()
	defer r.leave()
	switch v := value.(type) {
	case nil:
		r.writeData(p.word("None", "null"))
	case bool:
		if v {
			r.writeData(p.word("True", "true"))
		} else {
			r.writeData(p.word("False", "false"))
		}
	case int:
		r.writeData(strconv.Itoa(v))
	case longInteger:
		r.writeData(string(v))
	case float64:
		r.writeData(formatFloat(v))
	case origin.Text:
		r.spendEach(v.Len(), 8)
		if p.json {
			r.writeData(quoteJSON(v.String(), p.ascii))
		} else {
			r.writeData(quote(v.String()))
		}
	case []any:
		p.container(r, "[]", v, level, func(item any) { p.value(r, item, level+1) })
	case *Dict:
		keys := v.keys
		if p.sorted {
			keys = slices.SortedFunc(slices.Values(r.items(v)), r.order)
		}
		p.container(r, "{}", keys, level, func(key any) {
			if p.json && !is[origin.Text](key) {
				p.value(r, p.print(r, key), level)
			} else {
				p.value(r, key, level)
			}
			r.writeData(p.colon)
			p.value(r, v.values[hashed(key)], level+1)
		})
	default:
		fail("cannot print %s", describe(value))
	}
}

func (p printer) word(python, json string) string {
	if p.json {
		return json
	}
	return python
}

func (p printer) container(r *run, brackets string, items []any, level int, write func(any)) {
	newline := func(level int) {
		if p.multiline && len(items) > 0 {
			r.writeData("\n" + r.repeat(p.indent, level).String())
		}
	}
	r.writeData(brackets[:1])
	for i, item := range items {
		if i > 0 {
			r.writeData(p.comma)
		}
		newline(level + 1)
		write(item)
	}
	newline(level)
	r.writeData(brackets[1:])
}

func formatFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// quoteJSON differs from encoding/json, which always escapes U+2028 and U+2029.
func quoteJSON(text string, ascii bool) string {
	out := []byte{'"'}
	for _, char := range text {
		switch short := strings.IndexRune("\"\\\b\f\n\r\t", char); {
		case short >= 0:
			out = append(out, '\\', `"\bfnrt`[short])
		case char < ' ' || ascii && char > '~':
			for _, unit := range utf16.AppendRune(nil, char) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		default:
			out = append(out, string(char)...)
		}
	}
	return string(append(out, '"'))
}

// quote is Python's repr of a string.
func quote(text string) string {
	mark := byte('\'')
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		mark = '"'
	}
	out := []byte{mark}
	for _, char := range text {
		switch short := strings.IndexRune("\\\n\r\t", char); {
		case short >= 0:
			out = append(out, '\\', `\nrt`[short])
		case char == rune(mark):
			out = append(out, '\\', mark)
		case unicode.IsPrint(char):
			out = append(out, string(char)...)
		case char <= 0xff:
			out = fmt.Appendf(out, `\x%02x`, char)
		default:
			out = append(out, strings.Trim(strconv.QuoteRuneToASCII(char), "'")...)
		}
	}
	return string(append(out, mark))
}
