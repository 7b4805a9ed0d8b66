package methods

import (
	"context"
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// ancestorSeats has nothing of the entry's. It takes the basis and each row's length from the public base,
// and puts into the base every matrix that the shares give.
func ancestorSeats(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
	if lab.Base == "" {
		return none, attacker.ErrNoBase
	}
	network, err := lab.Start(ctx, attacker.Layout{})
	if err != nil {
		return none, err
	}
	base, err := publicPipeline(ctx, lab, network.Stages())
	if err != nil {
		return none, err
	}
	results := &attacker.Results{Scorer: network}
	err = besiege(ctx, network, attacker.Watch{}, func(point attacker.Point, haul *attacker.Haul) error {
		guess := guessMatrices(lab, haul.Shares)
		entry, err := backprop.NewStage(base.Shards[0].Config, base.Shards[0].Layers, lab.Pool, func(weights engine.Tensors) error {
			public, err := base.Shards[0].Engine.Tensors()
			for name, tensor := range public {
				copy(weights[name].Values, tensor.Values)
			}
			return errors.Join(err, spliceMatrices(ctx, lab, weights, base.Shards[0], network.Blind(), guess))
		})
		if err != nil {
			return err
		}
		defer entry.Engine.Close()
		point.Series, point.Values = "the base, with what the shares give", map[string]float64{resemblance: network.Resemblance(guess)}
		return results.Score(ctx, point, attacker.Pipeline{Shards: append([]*attacker.Shard{entry}, base.Shards[1:]...), Bridges: base.Bridges})
	})
	if err != nil {
		return none, err
	}
	kl := func(i int) float64 { return results.Points[i].Values[attacker.Divergence] }
	return results.Outcome(ctx, fmt.Sprintf("The shares of %s leave a divergence of %.3g, and %s leave %.3g. Those of %s leave %.3g.", inTurn, kl(0), noShares, kl(1), twoSeats, kl(2)))
}

// spliceMatrices overwrites the base's weights with each guessed matrix that is not noise.
func spliceMatrices(ctx context.Context, lab *attacker.Lab, weights engine.Tensors, base *attacker.Shard, blind attacker.Layers, guess attacker.Matrices) error {
	public, err := base.Weights()
	if err != nil {
		return err
	}
	basis, sites := findSharesBasis(lab, public, blind, guess), lab.Config.Sites(blind)
	for number := 0; number < len(sites) && ctx.Err() == nil; number++ {
		layer, site, w := blind.First+number*blind.Len()/len(sites), sites[number], guess(number)
		if sharePlain(w) < 1 {
			continue
		}
		if original := stackSite(public, layer, site); site.Reads() {
			w = dense.MulT(withRowLengths(w, original), basis)
		} else {
			w = dense.Mul(basis, withRowLengths(w, dense.TMul(basis, original)))
		}
		for _, p := range site.Projections {
			w.Data = w.Data[copy(weights[model.LayerTensor(layer, p.Name+".weight")].Values, w.Data):]
		}
	}
	return ctx.Err()
}

// findSharesBasis is findBasis for matrices whose rows have lost their lengths. It uses those that read the stream, whose rows keep their lengths in any basis.
func findSharesBasis(lab *attacker.Lab, public attacker.Weights, blind attacker.Layers, guess attacker.Matrices) dense.Matrix {
	cross, sites := dense.New(lab.Config.Width, lab.Config.Width), lab.Config.Sites(blind)
	for number, site := range sites {
		if site.Reads() {
			cross.Add(1, dense.TMul(stackSite(public, blind.First+number*blind.Len()/len(sites), site).UnitRows(), guess(number).UnitRows()))
		}
	}
	return dense.Polar(cross)
}

func stackSite(weights attacker.Weights, layer int, site model.Site) dense.Matrix {
	var parts []dense.Matrix
	for _, p := range site.Projections {
		parts = append(parts, weights.Layer(layer, p.Name))
	}
	return dense.Stack(parts...)
}

// withRowLengths gives m's rows the lengths of another's, in place.
func withRowLengths(m, like dense.Matrix) dense.Matrix {
	for row := range m.UnitRows().Rows {
		m.Slice(row, row+1).Scale(dense.Norm(like.Row(row)))
	}
	return m
}
