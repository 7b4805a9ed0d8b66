package methods

import (
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// gradientWeight is low because gradients change more between passes than states do. They settle the directions that states leave open.
const gradientWeight = 0.04

// A crossing is one example at a boundary, as it left in one pass and arrived in another.
type crossing struct{ left, arrived attacker.Flow }

// A bridgeSolver is a way to solve for a bridge. One holder alone has none: all that it sees is in its own basis, whatever its neighbours' are.
type bridgeSolver struct {
	series    string
	gradients bool
	// mismatched pairs each example with another, as if the run repeated none.
	mismatched bool
}

// solve finds the bridges from the examples that a run repeats. It uses no token, and sends none.
func (l *gradientAttack) solve(ctx context.Context, passes []attacker.Pass) error {
	shards, err := l.network.Shards()
	if err != nil {
		return err
	}
	crossings := make([][]crossing, len(passes)-1)
	for from := range crossings {
		crossings[from] = matchExamples(passes[from].Examples, passes[from+1].Examples)
	}
	length := passes[0].Examples[0].In.States.Rows
	var best []attacker.Point
	for _, m := range []bridgeSolver{{"bridges from states", false, false}, {"bridges from states and gradients", true, false}, {"no example repeats", true, true}} {
		first, counts := len(l.results.Points), l.observed
		if m.mismatched {
			counts = []int{slices.Max(counts)}
		}
		for _, count := range counts {
			examples, bridges := (count-1)/length+1, make([]dense.Matrix, len(crossings))
			for from := range bridges {
				l.lab.Progress("solving: "+m.series, 0, 0)
				if bridges[from], err = m.bridge(crossings[from], examples); err != nil {
					return err
				}
			}
			point := attacker.Point{Series: m.series, Tokens: examples * length, Control: m.mismatched}
			if err := l.results.Score(ctx, point, attacker.CloseRing(shards, bridges)); err != nil {
				return err
			}
		}
		best = append(best, attacker.Best(l.results.Points[first:]))
	}
	l.addFinding("Whoever holds each stage for one pass, and sends nothing, gets a perplexity of %s from the states of %s tokens, and %s from the states and gradients of %s.",
		attacker.Figure(best[0].Perplexity), attacker.Figure(best[0].Tokens), attacker.Figure(best[1].Perplexity), attacker.Figure(best[1].Tokens))
	return nil
}

// bridge fits the first so many crossings.
func (m bridgeSolver) bridge(crossings []crossing, examples int) (dense.Matrix, error) {
	var left, arrived []dense.Matrix
	for i, c := range crossings[:examples] {
		if m.mismatched {
			c.arrived = crossings[(i+1)%len(crossings)].arrived
		}
		left, arrived = append(left, m.rows(c.left)), append(arrived, m.rows(c.arrived))
	}
	return dense.Procrustes(dense.Stack(left...), dense.Stack(arrived...))
}

// rows are scaled to length 1, or first tokens would outweigh all others.
func (m bridgeSolver) rows(f attacker.Flow) dense.Matrix {
	states := f.States.Clone().UnitRows()
	if !m.gradients {
		return states
	}
	return dense.Stack(states, f.Gradient.Clone().UnitRows().Scale(gradientWeight))
}

// matchExamples finds each example that left one stage among those that reached the next, by the lengths of its states, which a bridge keeps.
func matchExamples(before, after []attacker.Example) (crossings []crossing) {
	arrivals := make([][]float64, len(after))
	for i, e := range after {
		arrivals[i] = logLengths(e.In.States)
	}
	for _, e := range before {
		left, nearest, least := logLengths(e.Out.States), 0, math.Inf(1)
		for i, arrived := range arrivals {
			if len(arrived) != len(left) {
				continue
			}
			if miss := floats.Distance(left, arrived, 1); miss < least {
				nearest, least = i, miss
			}
		}
		crossings = append(crossings, crossing{e.Out, after[nearest].In})
	}
	return crossings
}

// logLengths are centred, since training may lengthen all states alike.
func logLengths(states dense.Matrix) []float64 {
	logs := make([]float64, states.Rows)
	for i := range logs {
		logs[i] = math.Log(dense.Norm(states.Row(i)))
	}
	floats.AddConst(-floats.Sum(logs)/float64(len(logs)), logs)
	return logs
}
