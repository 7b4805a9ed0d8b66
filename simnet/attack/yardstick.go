package attack

import (
	"context"
	"fmt"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/methods"
)

// A Gain compares an attack with the yardstick: a client with no shard, the same public base, and as many tokens.
type Gain struct {
	Tokens int `json:"tokens"`
	// Attack and Distil are the two models' divergences from the published one.
	Attack float64 `json:"attack_divergence"`
	Distil float64 `json:"distil_divergence"`
	// Share is how much of the yardstick's divergence the attack removes. It is 0 if the attacker does better to distil.
	Share float64 `json:"share"`
}

// measureGain runs the yardstick with no tokens, and with as many as the attack's best model took.
// It adds those as controls, and gives a gain to each point with such a budget.
func (s *Scenario) measureGain(ctx context.Context, r *Result) error {
	best, found := attacker.Closest(r.Points)
	if !found {
		return nil
	}
	budgets := []int{0}
	if best.Tokens > 0 {
		budgets = append(budgets, best.Tokens)
	}
	for _, tokens := range budgets {
		// The base is cut as the ring is, since the attack may have loaded it so.
		student, err := methods.Distil(ctx, s.Lab, ringOf(s.Published), tokens)
		if err != nil {
			return err
		}
		yardstick, err := s.measure(ctx, attacker.Point{Series: "distil", Label: "no shard", Tokens: tokens, Control: true}, student)
		if err != nil {
			return err
		}
		left := yardstick.Values[attacker.Divergence]
		for _, p := range r.Points {
			if kl, ok := p.Values[attacker.Divergence]; ok && p.Tokens == tokens {
				p.Values[attacker.Gain] = gain(kl, left)
			}
		}
		r.Points = append(r.Points, yardstick)
		r.Gain = &Gain{Tokens: tokens, Attack: best.Values[attacker.Divergence], Distil: left, Share: gain(best.Values[attacker.Divergence], left)}
	}
	r.Finding += fmt.Sprintf(" Its divergence from the model is %.3g. A client with no shard, the same base and %s tokens gets %.3g, so the attack gains %.0f%%.",
		r.Gain.Attack, attacker.Figure(r.Gain.Tokens), r.Gain.Distil, 100*r.Gain.Share)
	return nil
}

func gain(attack, distil float64) float64 {
	if attack >= distil {
		return 0
	}
	return 1 - attack/distil
}

func ringOf(m *manifest.Manifest) (layers []attacker.Layers) {
	for _, stage := range m.Stages {
		layers = append(layers, stage.Layers)
	}
	return layers
}
