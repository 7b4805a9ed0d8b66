package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

const (
	figureWidth = 880
	colours     = 8
)

// An axis maps values to pixels.
type axis struct {
	least, most float64
	log         bool
	from, to    float64
}

// logAxis spans some values, which are all positive, with a margin.
func logAxis(values []float64, from, to float64) axis {
	least, most := math.Log10(slices.Min(values)), math.Log10(slices.Max(values))
	margin := max((most-least)/16, 0.05)
	return axis{least - margin, most + margin, true, from, to}
}

func (a axis) at(value float64) float64 {
	if a.log {
		value = math.Log10(value)
	}
	return a.from + (a.to-a.from)*(value-a.least)/(a.most-a.least)
}

// ticks returns round values: some multiples of the powers of ten where there is room, and else only some powers.
func (a axis) ticks() (ticks []float64) {
	if !a.log {
		return []float64{0, 0.25, 0.5, 0.75, 1}
	}
	multiples, span := []float64{1}, a.most-a.least
	if span < 0.8 {
		multiples = []float64{1, 1.5, 2, 3, 4, 6, 8}
	} else if span < 3 {
		multiples = []float64{1, 2, 5}
	}
	for power := math.Floor(a.least); power <= a.most; power += math.Ceil(span / 8) {
		for _, multiple := range multiples {
			if place := power + math.Log10(multiple); place >= a.least && place <= a.most {
				ticks = append(ticks, multiple*math.Pow(10, power))
			}
		}
	}
	return ticks
}

// tickLabel keeps long numbers from running into each other.
func tickLabel(tick float64) string {
	if tick >= 1e6 || tick < 1e-3 && tick > 0 {
		return fmt.Sprintf("%.0e", tick)
	}
	return attacker.Figure(tick)
}

// A linePlot is curves over a logarithmic x axis. Its y axis is logarithmic too, or else runs from 0 to 1.
type linePlot struct {
	Title, XTitle string
	LogY          bool
	// Level, unless its Value is 0, is a line to compare with.
	Level  namedValue
	curves []curve
}

type curve struct {
	name   string
	dashed bool
	points []point
}

// Add adds a point to a curve, unless the axes have no place for it.
func (p *linePlot) Add(name string, dashed bool, x, y float64) {
	if x <= 0 || p.LogY && y <= 0 {
		return
	}
	at := slices.IndexFunc(p.curves, func(c curve) bool { return c.name == name && c.dashed == dashed })
	if at < 0 {
		at, p.curves = len(p.curves), append(p.curves, curve{name: name, dashed: dashed})
	}
	p.curves[at].points = append(p.curves[at].points, point{x, y})
}

// Empty reports whether no curve has two different x values.
func (p linePlot) Empty() bool {
	return !slices.ContainsFunc(p.curves, func(c curve) bool {
		return slices.ContainsFunc(c.points, func(other point) bool { return other.X != c.points[0].X })
	})
}

func (p linePlot) axes() (x, y axis) {
	const left, right, top, bottom = 84, figureWidth - 30, 12, 270
	var xs, ys []float64
	for _, c := range p.curves {
		for _, at := range c.points {
			xs, ys = append(xs, at.X), append(ys, at.Y)
		}
	}
	if !p.LogY {
		return logAxis(xs, left, right), axis{least: -0.04, most: 1.04, from: bottom, to: top}
	}
	if p.Level.Value > 0 {
		ys = append(ys, p.Level.Value)
	}
	return logAxis(xs, left, right), logAxis(ys, bottom, top)
}

func (p linePlot) draw() *drawing {
	if p.Empty() {
		return nil
	}
	x, y := p.axes()
	d := &drawing{Title: p.Title, Width: figureWidth, Height: y.from + 48}
	for _, tick := range x.ticks() {
		d.line("grid", point{x.at(tick), y.from}, point{x.at(tick), y.to})
		d.text("middle", point{x.at(tick), y.from + 14}, tickLabel(tick))
	}
	for _, tick := range y.ticks() {
		d.line("grid", point{x.from, y.at(tick)}, point{x.to, y.at(tick)})
		d.text("end", point{x.from - 8, y.at(tick)}, tickLabel(tick))
	}
	d.text("middle", point{(x.from + x.to) / 2, y.from + 36}, p.XTitle)
	if p.Level.Value > 0 {
		d.line("level", point{x.from, y.at(p.Level.Value)}, point{x.to, y.at(p.Level.Value)})
		d.text("ink", point{x.from + 4, y.at(p.Level.Value) - 10}, p.Level.Name+": "+attacker.Figure(p.Level.Value))
	}
	for i, c := range p.curves {
		c.draw(d, fmt.Sprint("c", i%colours), x, y)
	}
	return d
}

func (c curve) draw(d *drawing, class string, x, y axis) {
	if c.dashed {
		class += " dashed"
	}
	var pixels []point
	for _, at := range slices.SortedStableFunc(slices.Values(c.points), func(a, b point) int { return cmp.Compare(a.X, b.X) }) {
		pixels = append(pixels, point{x.at(at.X), y.at(at.Y)})
		d.Dots = append(d.Dots, dot{pixels[len(pixels)-1], class, fmt.Sprintf("%s: %s at %s", c.name, attacker.Figure(at.Y), attacker.Figure(at.X))})
	}
	d.line(class, pixels...)
	d.Legend = append(d.Legend, text{Class: class, Text: c.name})
}

// barChart compares named values on a logarithmic axis.
type barChart struct {
	Title string
	Bars  []namedValue
}

// A namedValue is left out unless its Value is positive.
type namedValue struct {
	Name  string
	Value float64
	Muted bool
}

func (b barChart) draw() *drawing {
	const rowHeight, pixelsPerLetter, maxLetters = 26, 7.8, 60
	bars := slices.DeleteFunc(slices.Clone(b.Bars), func(bar namedValue) bool { return bar.Value <= 0 })
	if len(bars) == 0 {
		return nil
	}
	var values []float64
	letters := 0
	for i, bar := range bars {
		if name := []rune(bar.Name); len(name) > maxLetters {
			bars[i].Name = string(name[:maxLetters-1]) + "…"
		}
		values, letters = append(values, bar.Value), max(letters, min(len(bar.Name), maxLetters))
	}
	x := logAxis(append(values, slices.Min(values)/2), float64(letters)*pixelsPerLetter+16, figureWidth-90)
	bottom := float64(len(bars))*rowHeight + 8
	d := &drawing{Title: b.Title, Width: figureWidth, Height: bottom + 26}
	for _, tick := range x.ticks() {
		d.line("grid", point{x.at(tick), 4}, point{x.at(tick), bottom})
		d.text("middle", point{x.at(tick), bottom + 12}, tickLabel(tick))
	}
	for i, bar := range bars {
		class, y := "bar c0", (float64(i)+0.5)*rowHeight+6
		if bar.Muted {
			class = "bar muted"
		}
		d.line(class, point{x.from, y}, point{x.at(bar.Value), y})
		d.text("end ink", point{x.from - 8, y}, bar.Name)
		d.text("ink", point{x.at(bar.Value) + 6, y}, attacker.Figure(bar.Value))
	}
	return d
}
