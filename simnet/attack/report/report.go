// Package report presents the attacks' results: as one HTML page, and beside the claims of the paper
// "Unextractable Protocol Models" (arXiv 2605.23464), for which it also measures drift and the cost of rotation.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/methods"
)

// Options describes a report.
type Options struct {
	// Options has no Settings here, and matters only if there are no Results.
	attack.Options
	// Results are files that `simnet attack --json` and `simnet paper --json` wrote. With none, all of those are run.
	Results []string
	// Save, unless empty, is a folder that gets such a file for each run as it ends.
	Save string
}

// Write writes one HTML page of the attacks' results, with plots. It loads nothing from elsewhere.
func Write(ctx context.Context, w io.Writer, o Options) error {
	if o.Save != "" {
		if len(o.Results) > 0 {
			return errors.New("with saved results nothing is run, so leave out --save")
		}
		if err := os.MkdirAll(o.Save, 0o755); err != nil {
			return fmt.Errorf("--save cannot be written: %w", err)
		}
	}
	r, err := gatherResults(ctx, o, methods.Names())
	if err == nil && len(o.Results) == 0 {
		if r.paper, err = measurePaper(ctx, PaperOptions{Options: o.Options}, r.attacks); err == nil {
			err = o.save("paper", r.paper)
		}
	}
	if err != nil {
		return err
	}
	if r.paper != nil && len(r.attacks) > 0 {
		r.paper.Claims = r.paper.claims(r.attacks) // It quotes the attacks, and must agree with those on the page.
	}
	var sections []pageSection
	if len(r.attacks) > 0 {
		sections = append(sections, overviewSection(r))
	}
	for _, a := range r.attacks {
		sections = append(sections, attackSection(a))
	}
	if r.paper != nil {
		sections = append(sections, paperSections(r.paper)...)
	}
	return writePage(w, "What attacks on Gimbal gain and cost", sections)
}

// flagsOf returns what sets a run apart from the defaults, as it would be typed.
func flagsOf(r *attack.Result) (flags string) {
	if r.Blind != "" {
		flags += " --blind " + r.Blind
	}
	if r.SkipRefresh {
		flags += " --skip-refresh"
	}
	if r.Stages > 1 && r.Stages != publish.DefaultStages {
		flags += fmt.Sprint(" --stages ", r.Stages)
	}
	if r.Window != 0 && r.Window != attack.DefaultWindow {
		flags += fmt.Sprint(" --window ", r.Window)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Settings)) {
		flags += fmt.Sprintf(" --%s=%s", name, r.Settings[name])
	}
	return flags
}

func describeSubject(model, text string) string {
	return fmt.Sprintf("%s, scored on %s", model, cmp.Or(text, "text that it wrote"))
}

func perplexityCell(perplexity float64) string {
	if perplexity == 0 {
		return ""
	}
	return attacker.Figure(perplexity)
}

func overviewSection(r results) pageSection {
	s := pageSection{Title: "Overview", Paragraphs: append([]string{
		"Perplexity measures how badly a model predicts text, so an attacker who reaches the intact figure has the model. " +
			"Each result is the attacker's best, on text that it never had. A better attack may exist.",
	}, r.skipped...)}
	bars := barChart{Title: "The attacker's perplexity over the intact model's (1 is a perfect copy)"}
	s.Table.Head = []string{"Attack", "The attacker", "Intact", "Attacked", "Tokens", "CPU seconds"}
	for _, a := range r.attacks {
		name := a.Attack + flagsOf(a)
		if a.Model != r.attacks[0].Model {
			name += " on " + a.Model
		}
		s.Table.Rows = append(s.Table.Rows, []string{
			name, a.Attacker, perplexityCell(a.IntactPerplexity), perplexityCell(a.AttackedPerplexity),
			attacker.Figure(a.Tokens), fmt.Sprintf("%.1f", a.CPUSeconds),
		})
		if a.AttackedPerplexity > 0 && a.IntactPerplexity > 0 && a.Attack != "read-prompt" { // which copies no model
			bars.Bars = append(bars.Bars, namedValue{Name: name, Value: a.AttackedPerplexity / a.IntactPerplexity})
		}
	}
	s.Figures = []pageFigure{bars}
	return s
}

func attackSection(r *attack.Result) pageSection {
	s := pageSection{
		Title: r.Attack, Command: "simnet attack " + r.Attack + flagsOf(r), Folded: true,
		Paragraphs: []string{"The attacker " + r.Attacker + ".", r.Finding},
		Note: fmt.Sprintf("%s (%s), %s, seed %d.", describeSubject(r.Model, r.Text),
			english.Plural(cmp.Or(r.Windows, attack.DefaultWindows), "window", ""), r.Quant, r.Seed),
		Figures: attackFigures(r),
	}
	s.Table.Head, s.Table.Rows = Table(r)
	return s
}

// Table returns an attack's points as text, with a row for each.
func Table(r *attack.Result) (head []string, rows [][]string) {
	for _, p := range r.Points {
		var values []string
		for _, name := range slices.Sorted(maps.Keys(p.Values)) {
			values = append(values, strings.ReplaceAll(name, "_", " ")+" "+attacker.Figure(p.Values[name]))
		}
		rows = append(rows, []string{p.Series, labelOf(p), attacker.Figure(p.Tokens), perplexityCell(p.Perplexity), strings.Join(values, ", ")})
	}
	return []string{"Series", "Case", "Tokens", "Perplexity", "Other figures"}, rows
}

func labelOf(p attacker.Point) string {
	if p.Control {
		return strings.TrimSpace(p.Label + " (control)")
	}
	return p.Label
}

// attackFigures draws whichever sweeps the points hold. Without a sweep of perplexities, those are bars.
func attackFigures(r *attack.Result) []pageFigure {
	const tokens = "the attacker's tokens"
	perplexity := linePlot{Title: "Perplexity", XTitle: tokens, LogY: true, Level: namedValue{Name: "intact", Value: r.IntactPerplexity}}
	read := linePlot{Title: "Share of someone else's tokens read", XTitle: tokens}
	held := linePlot{Title: "Share of trials in which the attacker has held every stage", XTitle: "steps"}
	bars := barChart{Title: "Perplexity", Bars: []namedValue{{Name: "intact", Value: r.IntactPerplexity, Muted: true}}}
	for _, p := range r.Points {
		if p.Perplexity > 0 {
			perplexity.Add(p.Series, p.Control, float64(p.Tokens), p.Perplexity)
			p.Label = cmp.Or(p.Label, p.Series)
			bars.Bars = append(bars.Bars, namedValue{Name: labelOf(p), Value: p.Perplexity, Muted: p.Control})
		}
		if share, ok := p.Values["share_read"]; ok {
			read.Add(p.Series, p.Control, float64(p.Tokens), share)
		}
		if share, ok := p.Values["every_stage"]; ok {
			held.Add(p.Series, p.Control, p.Values["steps"], share)
		}
	}
	if perplexity.Empty() && len(bars.Bars) > 1 {
		return []pageFigure{bars, read, held}
	}
	return []pageFigure{perplexity, read, held}
}

func paperSections(r *PaperReport) []pageSection {
	claims := pageSection{
		Title: "Beside the paper", Command: "simnet paper", Note: describeSubject(r.Model, r.Text) + ".",
		Paragraphs: []string{`The paper is "Unextractable Protocol Models" (Long et al., NeurIPS 2025, arXiv 2605.23464).`},
	}
	claims.Table.Head = []string{"Topic", "The paper", "Gimbal"}
	for _, c := range r.Claims {
		claims.Table.Rows = append(claims.Table.Rows, []string{c.Topic, c.Paper, c.Gimbal})
	}
	drift := pageSection{Title: "Drift", Folded: true, Paragraphs: []string{
		"The paper folds each transform into the weights, whose rounding then adds up. Gimbal folds it into f32 ports, whatever the weights' format. " +
			"An estimate measures the error on sampled rows, and scores random errors of that size.",
	}}
	bars := barChart{Title: "Relative error of a state that crosses the boundary"}
	drift.Table.Head = []string{"Case", "Relative error", "Change in perplexity", "Jensen-Shannon"}
	for _, d := range r.Drift {
		name := fmt.Sprintf("%s, %s, %s times", d.Method, d.Format, attacker.Figure(d.Transforms))
		if d.Estimated {
			name += " (estimated)"
		}
		bars.Bars = append(bars.Bars, namedValue{Name: name, Value: d.RelativeError, Muted: d.Estimated})
		drift.Table.Rows = append(drift.Table.Rows, []string{name, fmt.Sprintf("%.2g", d.RelativeError), fmt.Sprintf("%+.2g", d.PerplexityChange), fmt.Sprintf("%.2g", d.JensenShannon)})
	}
	drift.Figures = []pageFigure{bars}
	return []pageSection{claims, drift}
}
