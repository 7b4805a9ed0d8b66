package attack

import (
	"slices"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// A Pipeline runs stolen shards offline. It is a Model.
type Pipeline struct {
	// Copies has one for each stage, in order.
	Copies []*Copy
	// Bridges[i] leads out of stage i. The last leads back to the entry.
	Bridges []dense.Matrix
}

// Stitch joins copies by the ports that are in them.
func Stitch(copies []*Copy) Pipeline {
	p := Pipeline{Copies: copies, Bridges: make([]dense.Matrix, len(copies))}
	for i, from := range copies {
		p.Bridges[i], _ = Bridge(from, copies[(i+1)%len(copies)])
	}
	return p
}

// CloseRing joins copies by the bridges out of all stages but the last. The bridges of a ring multiply
// to the identity, so the last follows from the others.
func CloseRing(copies []*Copy, bridges []dense.Matrix) Pipeline {
	product := bridges[0]
	for _, bridge := range bridges[1:] {
		product = dense.Mul(product, bridge)
	}
	return Pipeline{Copies: copies, Bridges: append(slices.Clone(bridges), product.T())}
}

// Embed returns the tokens' embeddings. Only a copy of the entry has them.
func (c *Copy) Embed(tokens []int32) (dense.Matrix, error) {
	x := dense.New(len(tokens), c.Manifest.Config.Width)
	return x, c.Engine.Embed(tokens, x.Data)
}

// Forward runs the stage's layers in place over one sequence, from its start.
func (c *Copy) Forward(x dense.Matrix) error {
	cache := c.Engine.NewCache()
	defer cache.Free()
	return c.Engine.Forward([]engine.Span{{Cache: cache, Count: x.Rows}}, x.Data)
}

// Logits applies the entry's head to each row of x.
func (c *Copy) Logits(x dense.Matrix, each func(row int, logits []float32)) error {
	const rowsAtOnce = 64
	logits := dense.New(min(rowsAtOnce, x.Rows), c.Manifest.Config.Vocab)
	for first := 0; first < x.Rows; first += rowsAtOnce {
		rows := x.Slice(first, min(first+rowsAtOnce, x.Rows))
		if err := c.Engine.Logits(rows.Data, logits.Slice(0, rows.Rows).Data); err != nil {
			return err
		}
		for i := range rows.Rows {
			each(first+i, logits.Row(i))
		}
	}
	return nil
}

// Run takes one sequence through the first so many stages, and the bridge after each.
func (p Pipeline) Run(tokens []int32, stages int) (dense.Matrix, error) {
	x, err := p.Copies[0].Embed(tokens)
	for i := 0; i < stages && err == nil; i++ {
		err = p.Copies[i].Forward(x)
		x = dense.Mul(x, p.Bridges[i])
	}
	return x, err
}

// Predict implements Model.
func (p Pipeline) Predict(tokens []int32, each func(position int, logits []float32)) error {
	x, err := p.Run(tokens, len(p.Copies))
	if err != nil {
		return err
	}
	return p.Copies[0].Logits(x, each)
}
