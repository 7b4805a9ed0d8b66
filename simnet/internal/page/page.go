// Package page writes one self-contained HTML page of prose, tables and SVG plots. All text is escaped.
package page

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var source string

// A Section is a heading and what follows it. Any part may be empty.
type Section struct {
	Title, Command string
	Paragraphs     []string
	Figures        []Figure
	Table          Table
	// Folded hides the table until it is clicked.
	Folded bool
	Note   string
}

// A Table is text in rows.
type Table struct {
	Head []string
	Rows [][]string
}

// A Figure is a Plot or Bars. One with nothing to show is left out.
type Figure interface{ draw() *drawing }

// A drawing is a figure as shapes, in pixels.
type drawing struct {
	Title         string
	Width, Height float64
	Lines         []line
	Dots          []dot
	Texts         []text
	Legend        []text
}

type (
	point struct{ X, Y float64 }
	line  struct {
		Class  string
		Points []point
	}
	dot struct {
		point
		Class, Tip string
	}
	text struct {
		point
		Class, Text string
	}
)

func (d *drawing) line(class string, points ...point) { d.Lines = append(d.Lines, line{class, points}) }

func (d *drawing) text(class string, at point, words string) {
	d.Texts = append(d.Texts, text{at, class, words})
}

// Write writes the page.
func Write(w io.Writer, title string, sections []Section) error {
	page, err := template.New("page").Funcs(template.FuncMap{"draw": Figure.draw}).Parse(source)
	if err != nil {
		return err
	}
	return page.Execute(w, map[string]any{"Title": title, "Sections": sections})
}
