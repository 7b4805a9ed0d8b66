package methods

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// alignToAncestor finds each stage's basis by turning its weights to match those of a public base model.
func alignToAncestor(*pflag.FlagSet) attacker.Run {
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		if lab.Base == "" {
			return attacker.Outcome{}, attacker.ErrNoBase
		}
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return attacker.Outcome{}, err
		}
		shards, err := network.Shards()
		if err != nil {
			return attacker.Outcome{}, err
		}
		bases := make([]dense.Matrix, len(shards))
		for stage, held := range shards {
			if bases[stage], err = findBasis(ctx, lab, held); err != nil {
				return attacker.Outcome{}, err
			}
		}
		pipeline := attacker.Pipeline{Shards: shards}
		for stage, basis := range bases {
			pipeline.Bridges = append(pipeline.Bridges, dense.TMul(basis, bases[(stage+1)%len(bases)]))
		}
		results := &attacker.Results{Scorer: network}
		if err := results.Score(ctx, attacker.Point{Series: "aligned", Label: "to " + lab.Base}, pipeline); err != nil {
			return attacker.Outcome{}, err
		}
		return results.Outcome(ctx, fmt.Sprintf("Aligning the shards to the base model, with no text and no port, gives a perplexity of %s.",
			attacker.Figure(results.Points[0].Perplexity)))
	}
}

// ancestorsHead returns the rows of the public base's head in the basis of one shard, up to a factor.
func ancestorsHead(ctx context.Context, lab *attacker.Lab, entry attacker.Layers, held *attacker.Shard) (none dense.Matrix, err error) {
	public, err := lab.Public(ctx, entry)
	if err != nil {
		return none, err
	}
	basis, err := findBasis(ctx, lab, held)
	if err != nil {
		return none, err
	}
	columns := dense.New(basis.Cols, lab.Config.Vocab)
	err = public.Logits(basis.T(), func(direction int, logits []float32) { copy(columns.Row(direction), logits) })
	return columns.T(), err
}

// findBasis returns the Q that takes the public base's states to the shard's basis, by matching their weights.
// The matrices that feed the MLPs' outputs into the stream are enough, and have no norm folded into them.
func findBasis(ctx context.Context, lab *attacker.Lab, held *attacker.Shard) (none dense.Matrix, err error) {
	base, err := lab.Public(ctx, held.Layers)
	if err != nil {
		return none, err
	}
	public, errPublic := base.Weights()
	stolen, errStolen := held.Weights()
	if err := errors.Join(errPublic, errStolen); err != nil {
		return none, err
	}
	cross := dense.New(lab.Config.Width, lab.Config.Width)
	for layer := range held.Layers.Len() {
		cross.Add(1, dense.MulT(public.Layer(layer, model.Down), stolen.Layer(layer, model.Down)))
		lab.Progress("aligning layers", int64(held.Layers.First+layer+1), int64(lab.Config.Layers))
	}
	return dense.Polar(cross), ctx.Err()
}
