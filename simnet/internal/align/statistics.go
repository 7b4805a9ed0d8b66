package align

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// DefaultSteps is how long ByStatistics needs to settle on SmolLM2-135M.
const DefaultSteps = 70

// Statistics has the weights and nothing else. Neighbouring layers read and write similar directions of the stream,
// so it looks for the bridge under which the layers on the two sides of a boundary look most alike.
func Statistics(flags *pflag.FlagSet) attack.Run {
	steps := flags.Int("steps", DefaultSteps, "how many `STEPS` to refine each bridge for")
	return func(ctx context.Context, lab *attack.Lab) (attack.Outcome, error) {
		if *steps < 1 {
			return attack.Outcome{}, errors.New("--steps must be at least 1")
		}
		network, err := lab.Start(ctx, attack.Layout{})
		if err != nil {
			return attack.Outcome{}, err
		}
		copies, err := attack.Shards(network)
		if err != nil {
			return attack.Outcome{}, err
		}
		bridges, err := ByStatistics(ctx, lab, copies, *steps)
		if err != nil {
			return attack.Outcome{}, err
		}
		return reportStatistics(ctx, lab, network, copies, bridges)
	}
}

func reportStatistics(ctx context.Context, lab *attack.Lab, judge attack.Judge, copies []*attack.Copy, bridges []dense.Matrix) (attack.Outcome, error) {
	var agreements []string
	values, random := map[string]float64{}, make([]dense.Matrix, len(bridges))
	for from, bridge := range bridges {
		agreement := judge.Agreement(from, bridge)
		values[fmt.Sprintf("agreement_after_stage_%d", from)] = agreement
		agreements, random[from] = append(agreements, fmt.Sprintf("%.2f", agreement)), dense.Haar(bridge.Rows, lab.Rand)
	}
	sheet := attack.NewSheet(lab, judge)
	err := errors.Join(
		sheet.Score(ctx, attack.Point{Series: "weights only", Label: "matched layers", Values: values}, attack.CloseRing(copies, bridges)),
		sheet.Score(ctx, attack.Point{Series: "weights only", Label: "random bridges", Control: true}, attack.CloseRing(copies, random)))
	if err != nil {
		return attack.Outcome{}, err
	}
	return sheet.Outcome(ctx, fmt.Sprintf("The weights alone give bridges whose agreement with the true ones is %s (1 is exact, 0 is chance). They give a perplexity of %s, where random bridges give %s.",
		strings.Join(agreements, ", "), attack.Figure(sheet.Points[0].Perplexity), attack.Figure(sheet.Points[1].Perplexity)))
}

// ByStatistics guesses the bridge out of each stage but the last, from the shards alone.
func ByStatistics(ctx context.Context, lab *attack.Lab, copies []*attack.Copy, steps int) (bridges []dense.Matrix, err error) {
	var before *survey
	for stage, held := range copies {
		after, err := surveyStage(ctx, lab, held)
		if err != nil {
			return nil, err
		}
		if before != nil {
			m, err := newMatch(before, after)
			if err != nil {
				return nil, err
			}
			for step := range steps {
				if err := ctx.Err(); err != nil {
					return nil, err
				}
				m.refine(float64(step) / float64(steps))
				lab.Progress(fmt.Sprintf("matching stages %d and %d", stage-1, stage), int64(step+1), int64(steps))
			}
			bridges = append(bridges, m.bridge())
		}
		before = after
	}
	return bridges, nil
}

// A survey is what one stage offers for matching.
type survey struct {
	// layers run from the first on, and backward from the last on.
	layers, backward []portrait
	// likeness correlates the features before a cut in the middle of the stage with those after it. Both are
	// in one basis, so it shows the attacker what to expect at a boundary. A stage of one layer has none.
	likeness dense.Matrix
}

func surveyStage(ctx context.Context, lab *attack.Lab, held *attack.Copy) (*survey, error) {
	weights, err := held.Weights()
	if err != nil {
		return nil, err
	}
	s, count := &survey{}, held.Layers.Len()
	for layer := range count {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		s.layers = append(s.layers, portray(weights, layer))
		lab.Progress(fmt.Sprintf("surveying stage %d", held.Stage), int64(layer+1), int64(count))
	}
	s.backward = slices.Clone(s.layers)
	slices.Reverse(s.backward)
	if count == 1 {
		return s, nil
	}
	before, errBefore := features(s.backward[count/2:])
	after, errAfter := features(s.layers[count-count/2:])
	s.likeness = inner(before, after)
	return s, errors.Join(errBefore, errAfter)
}

// expectedLikeness weighs the two stages' own by their depth, with a weak prior that each feature resembles its like.
func expectedLikeness(features int, stages ...*survey) dense.Matrix {
	const priorLikeness, priorWeight = 0.3, 1.0
	sum, total := dense.Identity(features).Scale(priorLikeness*priorWeight), priorWeight
	for _, s := range stages {
		weight := math.Pow(float64(len(s.layers)-1), 2)
		if total += weight; weight > 0 {
			sum.Add(weight, s.likeness)
		}
	}
	return sum.Scale(1 / total)
}
