package pretrain

import (
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/diloco"
	"github.com/gimbal/gimbal/internal/train/replica"
)

const (
	// PlannedHolders is how many of each stage a plan allows for.
	PlannedHolders = 3
	// messageBytes is allowed for the parts in flight to and from each other holder.
	messageBytes = 4 << 20
)

// A Load is what a holder's memory for training is reckoned from.
type Load struct {
	// Holders share the stage's rounds. Minibatches are in progress at this one together, in batches of up to BatchTokens.
	Holders, Minibatches, BatchTokens int
}

// PlannedLoad has every route go through one holder, as at a lone entry.
func PlannedLoad(window int) Load {
	return Load{Holders: PlannedHolders, Minibatches: PlannedHolders, BatchTokens: train.Settings{Window: window}.BatchTokens()}
}

// ShapeOf returns a stage's shape in averaging.
func ShapeOf(p train.Place) diloco.Shape {
	return diloco.Shape{Values: replica.Size(p), Piece: diloco.PieceValues}
}

// Memory is what a holder sets aside of its --memory, in bytes.
func (l Load) Memory(p train.Place) int64 {
	shape := ShapeOf(p)
	bytes := shape.Memory(l.Holders) + int64(l.Holders)*messageBytes
	if l.Minibatches > 0 { // Each has its own tapes and sums.
		rest := replica.Memory(p, 0)
		bytes += rest + int64(l.Minibatches)*(replica.Memory(p, l.BatchTokens)-rest+4*int64(shape.Values))
	}
	return bytes
}
