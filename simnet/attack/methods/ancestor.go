package methods

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// ErrNoBase says that the ancestor attack does not know which model to align to.
var ErrNoBase = errors.New("name the public model from which this one was fine-tuned with --base")

// alignToAncestor finds each stage's basis by turning its weights to match those of a public base model.
func alignToAncestor(flags *pflag.FlagSet) attacker.Run {
	name := flags.String("base", "", "the public ancestor: a Hugging Face `NAME` or a folder (default: the model's name without -Instruct)")
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		base, err := openBase(ctx, lab, cmp.Or(*name, lab.Base))
		if err != nil {
			return attacker.Outcome{}, err
		}
		defer func() { _ = base.Close() }()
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
			if bases[stage], err = findBasis(ctx, lab, base, held); err != nil {
				return attacker.Outcome{}, err
			}
		}
		pipeline := attacker.Pipeline{Shards: shards}
		for stage, basis := range bases {
			pipeline.Bridges = append(pipeline.Bridges, dense.TMul(basis, bases[(stage+1)%len(bases)]))
		}
		results := &attacker.Results{Scorer: network}
		if err := results.Score(ctx, attacker.Point{Series: "aligned", Label: "to " + cmp.Or(*name, lab.Base)}, pipeline); err != nil {
			return attacker.Outcome{}, err
		}
		return results.Outcome(ctx, fmt.Sprintf("Aligning the shards to the base model, with no text and no port, gives a perplexity of %s.",
			attacker.Figure(results.Points[0].Perplexity)))
	}
}

// ancestorsHead returns a public base model's head, with its norm's scale, in the basis of one shard.
func ancestorsHead(ctx context.Context, lab *attacker.Lab, name string, held *attacker.Shard) (none dense.Matrix, err error) {
	base, err := openBase(ctx, lab, name)
	if err != nil {
		return none, err
	}
	defer func() { _ = base.Close() }()
	basis, err := findBasis(ctx, lab, base, held)
	if err != nil {
		return none, err
	}
	tensor := model.Head
	if base.Config.TiedHead {
		tensor = model.Embedding
	}
	head, scales := dense.New(min(base.Config.Vocab, lab.Config.Vocab), basis.Rows), make([]float32, basis.Rows)
	if err := errors.Join(base.Read(tensor, 0, head.Data), base.Read(model.FinalNorm, 0, scales)); err != nil {
		return none, err
	}
	for i, scale := range scales {
		basis.Slice(i, i+1).Scale(float64(scale))
	}
	return dense.Mul(head, basis), nil
}

func openBase(ctx context.Context, lab *attacker.Lab, name string) (*model.Checkpoint, error) {
	if name == "" {
		return nil, ErrNoBase
	}
	dir, err := hub.Fetch(ctx, name, lab.Progress)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoBase, err)
	}
	base, err := model.Open(dir)
	if err != nil {
		return nil, err
	}
	if have, want := base.Config, lab.Config; have.Width != want.Width || have.Layers != want.Layers || have.FFN != want.FFN {
		return nil, errors.Join(fmt.Errorf("%s has another shape: %w", name, ErrNoBase), base.Close())
	}
	return base, nil
}

// findBasis returns the Q for which the base's weights times Q are nearest to the shard's.
// The matrices that feed the MLPs' outputs into the stream are enough, and have no norm folded into them.
func findBasis(ctx context.Context, lab *attacker.Lab, base *model.Checkpoint, held *attacker.Shard) (dense.Matrix, error) {
	weights, err := held.Weights()
	if err != nil {
		return dense.Matrix{}, err
	}
	c := lab.Config
	cross, public := dense.New(c.Width, c.Width), dense.New(c.Width, c.FFN)
	for layer := range held.Layers.Len() {
		err := base.Read(model.LayerTensor(held.Layers.First+layer, model.Down+".weight"), 0, public.Data)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return dense.Matrix{}, err
		}
		cross.Add(1, dense.MulT(public, weights.Layer(layer, model.Down)))
		lab.Progress("aligning layers", int64(held.Layers.First+layer+1), int64(c.Layers))
	}
	return dense.Polar(cross), nil
}
