package corpus

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// A summary names so many places for each reason, and so many fields.
const maxNamed = 8

// leftOut is why a row is passed over, when that does not put the rest in doubt. It follows "3 examples".
type leftOut string

func (l leftOut) Error() string { return string(l) }

// A Summary says what was understood of some data.
type Summary struct {
	Name string `json:"name"`
	// Partial says that only the start of the data has been read.
	Partial  bool     `json:"partial,omitempty"`
	Kinds    []Kind   `json:"kinds"`
	Examples int      `json:"examples"`
	Tokens   int      `json:"tokens"`
	Targets  int      `json:"targets"`
	LeftOut  []Reason `json:"left_out,omitempty"`
	// Abandoned counts the files that could not be read to their end, and Damage says why of the latest.
	Abandoned int    `json:"abandoned_files,omitempty"`
	Damage    string `json:"damage,omitempty"`
	// Ignored names the first of the fields that were not read.
	Ignored []string `json:"ignored_fields,omitempty"`
	// OtherFiles are those in a folder that are not named as training data is.
	OtherFiles []string `json:"other_files,omitempty"`
}

// A Kind counts the rows of one format and layout. Plain text has no layout.
type Kind struct {
	Format string `json:"format"`
	Layout string `json:"layout,omitempty"`
	Learnt string `json:"learnt,omitempty"`
	Rows   int    `json:"rows"`
}

// A Reason counts the rows that were left out for it, and says where the first few are.
type Reason struct {
	Reason string   `json:"reason"`
	Rows   int      `json:"rows"`
	Places []string `json:"places"`
}

func (s *Summary) use(row row, record record, examples []Example) {
	kind := Kind{Format: row.format.name, Layout: record.layout.name, Learnt: record.layout.learnt}
	i := slices.IndexFunc(s.Kinds, func(k Kind) bool { return k.Format == kind.Format && k.Layout == kind.Layout })
	if i < 0 {
		i, s.Kinds = len(s.Kinds), append(s.Kinds, kind)
	}
	s.Kinds[i].Rows++
	for _, e := range examples {
		s.Examples, s.Tokens, s.Targets = s.Examples+1, s.Tokens+len(e.Tokens), s.Targets+len(e.targets())
	}
	for _, name := range slices.Sorted(maps.Keys(record.rest)) {
		if name = fmt.Sprintf("%.40q", name); len(s.Ignored) < maxNamed && !slices.Contains(s.Ignored, name) {
			s.Ignored = append(s.Ignored, name)
		}
	}
}

func (s *Summary) leaveOut(row row, reason leftOut) {
	i := slices.IndexFunc(s.LeftOut, func(r Reason) bool { return r.Reason == string(reason) })
	if i < 0 {
		i, s.LeftOut = len(s.LeftOut), append(s.LeftOut, Reason{Reason: string(reason)})
	}
	r := &s.LeftOut[i]
	if r.Rows++; len(r.Places) < maxNamed {
		r.Places = append(r.Places, strings.TrimPrefix(row.place(), s.Name+", "))
	}
}

func (s *Summary) abandon(cause error) { s.Abandoned, s.Damage = s.Abandoned+1, cause.Error() }

type omitted struct{ rows, files int }

func (s Summary) omitted() omitted {
	o := omitted{files: s.Abandoned}
	for _, r := range s.LeftOut {
		o.rows += r.Rows
	}
	return o
}

func (s Summary) checkEnough() error {
	switch {
	case s.Targets >= 2:
		return nil
	case len(s.LeftOut) > 0:
		return fmt.Errorf("%s has too little to learn from. %s", s.Name, strings.Join(s.omissions(), " "))
	}
	return fmt.Errorf("%s has too little to learn from: give it some text, or conversations with answers", s.Name)
}

func count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func (s Summary) omissions() (sentences []string) {
	for _, r := range s.LeftOut {
		places := strings.Join(r.Places, "; ")
		if r.Rows > len(r.Places) {
			places += "; and others"
		}
		sentences = append(sentences, fmt.Sprintf("Left out %s %s: %s.", count(r.Rows, "example"), r.Reason, places))
	}
	if s.Abandoned > 0 {
		sentences = append(sentences, fmt.Sprintf("Left out the rest of %s, the latest since %s.", count(s.Abandoned, "file"), s.Damage))
	}
	return sentences
}

// String is a few lines that are safe to print.
func (s Summary) String() string {
	var lines []string
	name := s.Name
	if s.Partial {
		name = "the start of " + name
	}
	for _, k := range s.Kinds {
		if k.Layout == "" {
			lines = append(lines, fmt.Sprintf("Read %s as plain text. The loss is on every token.", name))
		} else {
			lines = append(lines, fmt.Sprintf("Read %s as %s of %s (%s). The loss is on %s.", name, k.Format, k.Layout, count(k.Rows, "record"), k.Learnt))
		}
	}
	lines = append(lines, fmt.Sprintf("That is %s of %s, with the loss on %s.", count(s.Examples, "example"), count(s.Tokens, "token"), humanize.Comma(int64(s.Targets))))
	if len(s.Ignored) > 0 {
		lines = append(lines, fmt.Sprintf("Ignored the %s %s.", english.PluralWord(len(s.Ignored), "field", ""), english.WordSeries(s.Ignored, "and")))
	}
	if n := len(s.OtherFiles); n > 0 {
		lines = append(lines, fmt.Sprintf("Passed over %s not named as training data, such as %s.", count(n, "file"), s.OtherFiles[0]))
	}
	return printable.Text(strings.Join(append(lines, s.omissions()...), "\n"))
}
