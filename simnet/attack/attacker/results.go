package attacker

import (
	"context"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"
)

// Results collects an attack's points on one network.
type Results struct {
	Scorer Scorer
	Points []Point
}

// Score has a model scored, and adds the point.
func (s *Results) Score(ctx context.Context, point Point, m Model) error {
	point, err := s.Scorer.Score(ctx, point, m)
	if err == nil {
		s.Points = append(s.Points, point)
	}
	return err
}

// Last returns the latest point.
func (s *Results) Last() Point { return s.Points[len(s.Points)-1] }

// Outcome scores the intact model, and returns it with the points.
func (s *Results) Outcome(ctx context.Context, finding string) (Outcome, error) {
	intact, err := s.Scorer.Intact(ctx)
	return Outcome{Finding: finding, Intact: intact, Points: s.Points}, err
}

// Figure writes a number for prose: whole from 1,000 to a billion, and otherwise to four digits.
func Figure[N int | float64](n N) string {
	if size := math.Abs(float64(n)); size >= 1000 && size < 1e9 {
		return humanize.Comma(int64(math.Round(float64(n))))
	}
	return strconv.FormatFloat(float64(n), 'g', 4, 64)
}
