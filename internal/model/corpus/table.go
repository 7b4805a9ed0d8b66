package corpus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// So many lines, such as a title or Excel's "sep=;", may come before a table's header.
const maxTitleLines = 50

// A tableReader reads CSV or TSV. encoding/csv will not do: it refuses the bare quotes that people type and that
// Google Sheets leaves in TSV, or with LazyQuotes runs rows together in silence.
type tableReader struct {
	*textReader
	separator string
	columns   []string
}

// tableRows takes the first line that names the columns of a layout as the header. It also shows the separator.
func tableRows(in *textReader) (source, error) {
	// widest has the most cells that a line so far has filled, with each separator.
	widest := map[string]int{}
	for range maxTitleLines {
		line, err := in.line(table)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if line.fault != nil {
			return nil, line.fail(line.fault)
		}
		for _, separator := range []string{"\t", ";", ","} {
			t := &tableReader{textReader: in, separator: separator, columns: columnNames(line.text, separator)}
			filled := len(slices.DeleteFunc(slices.Clone(t.columns), func(name string) bool { return name == "" }))
			// Below a line as wide, a lone "text" is a value, and that line was a header which names no layout.
			if l, found := layoutOf(t.columns); !found || len(l.needs) == 1 && filled > 1 && filled <= widest[separator] {
				widest[separator] = max(widest[separator], filled)
				continue
			}
			for i, name := range t.columns {
				if name != "" && slices.Contains(t.columns[:i], name) {
					return nil, line.fail(fmt.Errorf("two columns are named %.40q: rename one", name))
				}
			}
			if len(t.columns) == 1 { // Nothing then shows which character the spreadsheet would have put in quotes.
				t.separator = "\x00"
			}
			return t.next, nil
		}
	}
	return nil, fmt.Errorf("%s is a table with no header that names %s: add one, or name the file .txt to learn it as it stands", in.file, layoutNames)
}

func columnNames(line, separator string) []string {
	names, _ := splitCells(line, separator, func() (string, error) { return "", io.EOF })
	for i, name := range names {
		names[i] = fieldName(name)
	}
	return names
}

func layoutOf(columns []string) (layout, bool) {
	return chooseLayout(func(name string) bool { return slices.Contains(columns, name) })
}

// startsAsTSV finds a table under any name, since Excel names those with tabs .txt.
func startsAsTSV(head []byte) bool {
	line, _, _ := bytes.Cut(head, []byte("\n"))
	if !bytes.Contains(line, []byte("\t")) {
		return false
	}
	_, found := layoutOf(columnNames(string(line), "\t"))
	return found
}

func (t *tableReader) next() (row, error) {
	for {
		r, err := t.line(table)
		if err != nil {
			return r, err
		}
		size := len(r.text)
		cells, err := splitCells(r.text, t.separator, func() (string, error) {
			more, err := t.line(table)
			if size += len(more.text) + 1; size > maxRowBytes {
				return "", io.EOF
			}
			r.fault = cmp.Or(r.fault, more.fault)
			return more.text, err
		})
		if err != nil {
			return r, r.fail(err)
		}
		// Files that were joined repeat the header.
		if isBlank(cells) || slices.EqualFunc(cells, t.columns, func(cell, name string) bool { return fieldName(cell) == name }) {
			continue
		}
		if len(cells) > len(t.columns) && !isBlank(cells[len(t.columns):]) {
			r.fault = cmp.Or(r.fault, fmt.Errorf("it has %d cells, and the header %d: put a cell that holds %q in double quotes", len(cells), len(t.columns), t.separator))
		}
		r.text = t.object(cells)
		return r, nil
	}
}

func isBlank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

func (t *tableReader) object(cells []string) string {
	object := map[string]any{}
	for i, name := range t.columns {
		cell := ""
		if i < len(cells) {
			cell = cells[i]
		}
		object[name] = cell
		// A flag's cell holds TRUE or 0, say.
		if _, isFlag := learnFlags[name]; (isFlag || name == "label") && json.Valid([]byte(strings.ToLower(cell))) {
			object[name] = json.RawMessage(strings.ToLower(cell))
		}
	}
	delete(object, "")
	written, _ := json.Marshal(object) // All its values are valid.
	return string(written)
}

var errOpenQuote = errors.New("a cell opens with a double quote that nothing closes: close it, and write each quote inside it twice")

// splitCells reads a row that begins with line. It calls more for the next line of a cell in quotes.
func splitCells(line, separator string, more func() (string, error)) (cells []string, _ error) {
	for found := true; found; {
		cell, rest, isQuoted, err := cutQuoted(line, separator, more)
		if err != nil {
			return nil, err
		}
		if isQuoted {
			line, found = strings.CutPrefix(rest, separator)
		} else {
			cell, line, found = strings.Cut(line, separator)
		}
		cells = append(cells, cell)
	}
	return cells, nil
}

// cutQuoted reads a cell in quotes. One such as `"Ahoy" she said` is not in quotes, but merely begins with some.
func cutQuoted(line, separator string, more func() (string, error)) (cell, rest string, isQuoted bool, err error) {
	if rest, isQuoted = strings.CutPrefix(line, `"`); !isQuoted {
		return "", "", false, nil
	}
	var inside strings.Builder
	for oneLine := true; ; {
		part, after, found := strings.Cut(rest, `"`)
		inside.WriteString(part)
		switch {
		case !found:
			if rest, err = more(); errors.Is(err, io.EOF) {
				err = errOpenQuote
			}
			if oneLine = false; err != nil {
				return "", "", false, err
			}
			inside.WriteByte('\n')
		case strings.HasPrefix(after, `"`):
			inside.WriteByte('"')
			rest = after[1:]
		default:
			if rest = strings.TrimLeft(after, " "); rest == "" || strings.HasPrefix(rest, separator) {
				return inside.String(), rest, true, nil
			}
			if !oneLine {
				err = errOpenQuote
			}
			return "", "", false, err
		}
	}
}
