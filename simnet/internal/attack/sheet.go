package attack

import (
	"context"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"
)

// A Sheet collects an attack's points on one network.
type Sheet struct {
	Judge  Judge
	Points []Point
}

// Score has a model scored, and adds the point.
func (s *Sheet) Score(ctx context.Context, point Point, m Model) error {
	point, err := s.Judge.Score(ctx, point, m)
	if err == nil {
		s.Points = append(s.Points, point)
	}
	return err
}

// Last returns the latest point.
func (s *Sheet) Last() Point { return s.Points[len(s.Points)-1] }

// Outcome scores the intact model, and closes the sheet.
func (s *Sheet) Outcome(ctx context.Context, finding string) (Outcome, error) {
	intact, err := s.Judge.Intact(ctx)
	return Outcome{Finding: finding, Intact: intact, Points: s.Points}, err
}

// Figure writes a number for prose: whole from 1,000 to a billion, and otherwise to four digits.
func Figure[N int | float64](n N) string {
	if size := math.Abs(float64(n)); size >= 1000 && size < 1e9 {
		return humanize.Comma(int64(math.Round(float64(n))))
	}
	return strconv.FormatFloat(float64(n), 'g', 4, 64)
}
