package methods

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
	"github.com/gimbal/gimbal/transform"
)

// defaultMatchSteps is how long bridgesByStatistics needs to settle on SmolLM2-135M.
const defaultMatchSteps = 32

// alignByStatistics has the weights and nothing else. Neighbouring layers read and write similar directions of the stream,
// so it looks for the bridge under which the layers on the two sides of a boundary look most alike.
func alignByStatistics(flags *pflag.FlagSet) attacker.Run {
	steps := flags.Int("steps", defaultMatchSteps, "how many `STEPS` to refine each bridge for")
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		if *steps < 1 {
			return attacker.Outcome{}, errors.New("--steps must be at least 1")
		}
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return attacker.Outcome{}, err
		}
		shards, err := network.Shards()
		if err != nil {
			return attacker.Outcome{}, err
		}
		bridges, err := bridgesByStatistics(ctx, lab, shards, *steps)
		if err != nil {
			return attacker.Outcome{}, err
		}
		return reportStatistics(ctx, lab, network, shards, bridges)
	}
}

func reportStatistics(ctx context.Context, lab *attacker.Lab, scorer attacker.Scorer, shards []*attacker.Shard, bridges []dense.Matrix) (attacker.Outcome, error) {
	var agreements []string
	figures, random := map[string]float64{}, make([]dense.Matrix, len(bridges))
	for from, bridge := range bridges {
		agreement := scorer.Agreement(from, bridge)
		figures[fmt.Sprintf("agreement_after_stage_%d", from)] = agreement
		agreements, random[from] = append(agreements, fmt.Sprintf("%.2f", agreement)), dense.Haar(bridge.Rows, lab.Rand)
	}
	results := &attacker.Results{Scorer: scorer}
	err := errors.Join(
		results.Score(ctx, attacker.Point{Series: "weights only", Label: "matched layers", Values: figures}, attacker.CloseRing(shards, bridges)),
		results.Score(ctx, attacker.Point{Series: "weights only", Label: "random bridges", Control: true}, attacker.CloseRing(shards, random)))
	if err != nil {
		return attacker.Outcome{}, err
	}
	return results.Outcome(ctx, fmt.Sprintf("The weights alone give bridges whose agreement with the true ones is %s (1 is exact, 0 is chance). They give a perplexity of %s, where random bridges give %s.",
		strings.Join(agreements, ", "), attacker.Figure(results.Points[0].Perplexity), attacker.Figure(results.Points[1].Perplexity)))
}

// bridgesByStatistics guesses the bridge out of each stage but the last, from the shards alone.
func bridgesByStatistics(ctx context.Context, lab *attacker.Lab, shards []*attacker.Shard, steps int) (bridges []dense.Matrix, err error) {
	for from := range len(shards) - 1 {
		task := fmt.Sprintf("matching stages %d and %d", from, from+1)
		lab.Progress(task, 0, int64(steps))
		before, errBefore := measureSide(ctx, shards[from], transform.Out)
		after, errAfter := measureSide(ctx, shards[from+1], transform.In)
		if err := errors.Join(errBefore, errAfter); err != nil {
			return nil, err
		}
		m, err := newFeatureMatch(before, after)
		if err != nil {
			return nil, err
		}
		for step := range steps {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			m.refine(float64(step) / float64(steps))
			lab.Progress(task, int64(step+1), int64(steps))
		}
		bridges = append(bridges, m.bridge())
	}
	return bridges, nil
}

// sideFeatures is what one side of a stage offers for matching.
type sideFeatures struct{ features, gate dense.Matrix }

func measureSide(ctx context.Context, held *attacker.Shard, side transform.Side) (sideFeatures, error) {
	weights, err := held.Weights()
	if err != nil {
		return sideFeatures{}, err
	}
	layers := make([]layerStatistics, min(held.Layers.Len(), nearbyLayers))
	for i := range layers {
		if err := ctx.Err(); err != nil {
			return sideFeatures{}, err
		}
		layer := i
		if side == transform.Out {
			layer = held.Layers.Len() - 1 - i
		}
		layers[i] = measureLayer(held.Config, weights, layer)
	}
	described, err := featureRows(layers)
	return sideFeatures{described, layers[0].gate}, err
}
