package attack

import (
	"context"
	"maps"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// A Sheet collects an attack's points on one network.
type Sheet struct {
	Points []Point
	lab    *Lab
	judge  Judge
}

// NewSheet returns an empty sheet.
func NewSheet(lab *Lab, judge Judge) *Sheet { return &Sheet{lab: lab, judge: judge} }

// Score adds a point with a model's perplexity. For a Pipeline it adds its bridges' mean "agreement" too.
func (s *Sheet) Score(ctx context.Context, point Point, m Model) (err error) {
	s.lab.Progress("scoring "+point.Name(), 0, 0)
	if point.Perplexity, err = s.judge.Perplexity(ctx, m); err != nil {
		return err
	}
	if pipeline, ok := m.(Pipeline); ok {
		values := map[string]float64{"agreement": s.Agreement(pipeline.Bridges)}
		maps.Copy(values, point.Values)
		point.Values = values
	}
	s.Points = append(s.Points, point)
	return nil
}

// Agreement is the mean of Judge.Agreement over a ring's first bridges.
func (s *Sheet) Agreement(bridges []dense.Matrix) (mean float64) {
	for from, bridge := range bridges {
		mean += s.judge.Agreement(from, bridge) / float64(len(bridges))
	}
	return mean
}

// Outcome scores the intact model, and closes the sheet.
func (s *Sheet) Outcome(ctx context.Context, finding string) (Outcome, error) {
	intact, err := s.judge.Intact(ctx)
	return Outcome{Finding: finding, Intact: intact, Points: s.Points}, err
}

// Name tells a point from the others of its attack.
func (p Point) Name() string {
	if p.Label != "" {
		return p.Series + ", " + p.Label
	}
	return p.Series + ", " + humanize.Comma(int64(p.Tokens)) + " tokens"
}

// Figure writes a number for prose: whole from 1,000 to a billion, and otherwise to four digits.
func Figure(v float64) string {
	if size := math.Abs(v); size >= 1000 && size < 1e9 {
		return humanize.Comma(int64(math.Round(v)))
	}
	return strconv.FormatFloat(v, 'g', 4, 64)
}
