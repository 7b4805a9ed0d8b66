package methods

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// An imitation stands in for the entry's embedding and layers. It works on whitened states, on which training is far quicker.
type imitation struct {
	// table has each token's state with hardly any context.
	table dense.Matrix
	// A model may give the first token of a sequence a state unlike any other. If it does, opening is their mean, in the stage's basis.
	opening dense.Matrix
	// layers add what the context does.
	layers *attacker.Shard
	space  whitener
}

// imitateFront fits so many small layers to the states that a front gives for a text. The caller closes their Engine.
func imitateFront(ctx context.Context, lab *attacker.Lab, entry attacker.Front, text []int32, layers int, rate float64) (*imitation, error) {
	table, err := tabulate(ctx, lab, entry, text)
	if err != nil {
		return nil, err
	}
	m := &imitation{}
	if m.space, err = newWhitener(rowsOf(table, text[:min(len(text), 16*lab.Config.Width)])); err != nil {
		return nil, err
	}
	m.table = m.space.whiten(table)
	if m.opening, err = findOpening(entry, table, text); err != nil {
		return nil, err
	}
	c := lab.Config
	c.FFN = min(c.FFN, 512)
	if m.layers, err = backprop.NewStage(c, model.Range{First: 1, End: 1 + layers}, lab.Pool, backprop.Untrained(lab.Rand)); err != nil {
		return nil, err
	}
	if err := m.train(ctx, lab, entry, text, rate); err != nil {
		m.layers.Engine.Close()
		return nil, err
	}
	return m, nil
}

// findOpening returns the mean state of first tokens if that is nearer to them than the table is, and otherwise no row.
func findOpening(entry attacker.Front, table dense.Matrix, text []int32) (dense.Matrix, error) {
	some := text[:min(len(text), 64)]
	first, err := entry.After(nil, some)
	if err != nil {
		return first, err
	}
	if mean := first.Mean(); dense.Norm(first.Clone().Centre(mean).Data) < dense.Norm(rowsOf(table, some).Add(-1, first).Data) {
		return mean, nil
	}
	return dense.Matrix{}, nil
}

func (m *imitation) train(ctx context.Context, lab *attacker.Lab, entry attacker.Front, text []int32, rate float64) error {
	o, err := backprop.NewOptimiser(m.layers.Engine)
	if err != nil {
		return err
	}
	// Adam trains wide layers, and bears a higher rate than Muon.
	rate *= math.Max(1, float64(lab.Config.Width)/144)
	const stepTokens = 256
	tape, prompts, pending := m.layers.Engine.NewTape(), slices.Collect(slices.Chunk(text, lab.Window)), 0
	for step, i := range lab.Rand.Perm(len(prompts)) {
		want, err := entry.Forward(prompts[i])
		x := m.embed(prompts[i])
		if err := errors.Join(err, ctx.Err(), tape.Forward(x.Data, []int{x.Rows})); err != nil {
			return err
		}
		// The gradient of the squared error. A few states are far longer than the rest, and must not outweigh them.
		x.Add(-1, m.space.whiten(want))
		for row := range x.Rows {
			x.Slice(row, row+1).Scale(1 / math.Max(1, dense.Norm(x.Row(row))/math.Sqrt(float64(x.Cols))))
		}
		if m.opening.Rows > 0 {
			clear(x.Row(0))
		}
		if err := tape.Backward(x.Data, o.Grads); err != nil {
			return err
		}
		if pending += x.Rows; pending >= stepTokens {
			pending = 0
			if err := o.Step(rate * backprop.Decay(float64(step)/float64(len(prompts)))); err != nil {
				return err
			}
		}
		lab.Progress("imitating the entry", int64(step+1), int64(len(prompts)))
	}
	return nil
}

func (m *imitation) embed(tokens []int32) dense.Matrix { return rowsOf(m.table, tokens) }

// forward returns the states that the entry would send.
func (m *imitation) forward(tokens []int32) (dense.Matrix, error) {
	x := m.embed(tokens)
	err := m.layers.Forward(x)
	x = m.space.restore(x)
	copy(x.Row(0), m.opening.Data)
	return x, err
}
