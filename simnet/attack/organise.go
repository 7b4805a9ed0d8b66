package attack

import (
	"context"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/organiser"
)

func (s *Scenario) organise(ctx context.Context) (points []attacker.Point, _ error) {
	defer s.pauseClocks()()
	attempts, err := organiser.Try(ctx, s.options.Progress)
	for _, a := range attempts {
		point := attacker.Point{Series: "the organiser of an untrained model", Label: a.Name, Control: a.Control, Values: map[string]float64{attacker.StagesTaken: 0}}
		if a.Taken {
			point.Values[attacker.StagesTaken] = 1
		}
		points = append(points, point)
	}
	return points, err
}
