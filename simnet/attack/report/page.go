package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

// A pageSection is a heading and what follows it. Any part may be empty.
type pageSection struct {
	Title, Command string
	Paragraphs     []string
	Figures        []pageFigure
	Table          pageTable
	// Folded hides the table until it is clicked.
	Folded bool
	Note   string
}

// A pageTable is text in rows.
type pageTable struct {
	Head []string
	Rows [][]string
}

// A pageFigure is a linePlot or a barChart. One with nothing to show is left out.
type pageFigure interface{ draw() *drawing }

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

func writePage(w io.Writer, title string, sections []pageSection) error {
	page, err := template.New("page").Funcs(template.FuncMap{"draw": pageFigure.draw}).Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(w, map[string]any{"Title": title, "Sections": sections})
}
