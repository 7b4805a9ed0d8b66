package attacker

import (
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A Pipeline runs shards offline. It is a Model.
type Pipeline struct {
	// Shards has one for each stage, in order.
	Shards []*Shard
	// Bridges[i] leads out of stage i. The last leads back to the entry.
	Bridges []dense.Matrix
}

// CloseRing joins shards by the bridges out of all stages but the last. The bridges of a ring multiply
// to the identity, so the last follows from the others.
func CloseRing(shards []*Shard, bridges []dense.Matrix) Pipeline {
	product := bridges[0]
	for _, bridge := range bridges[1:] {
		product = dense.Mul(product, bridge)
	}
	return Pipeline{Shards: shards, Bridges: append(slices.Clone(bridges), product.T())}
}

// Forward takes one sequence through every stage, and the bridge after each.
func (p Pipeline) Forward(tokens []int32) (dense.Matrix, error) {
	x, err := p.Shards[0].Embed(tokens)
	if err != nil {
		return x, err
	}
	return p.Pass(x)
}

// Pass is Forward for a sequence's states, which it changes. The first shard need not be the entry.
func (p Pipeline) Pass(x dense.Matrix) (_ dense.Matrix, err error) {
	for i := 0; i < len(p.Shards) && err == nil; i++ {
		err = p.Shards[i].Forward(x)
		x = dense.Mul(x, p.Bridges[i])
	}
	return x, err
}

// Predict implements Model.
func (p Pipeline) Predict(tokens []int32, each func(position int, logits []float32)) error {
	x, err := p.Forward(tokens)
	if err != nil {
		return err
	}
	return p.Shards[0].Logits(x, each)
}
