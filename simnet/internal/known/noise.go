package known

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

func (p *prompter) againstNoise(ctx context.Context, level float64, counts []int) (string, error) {
	text, err := p.text(ctx, slices.Max(counts))
	if err != nil {
		return "", err
	}
	prompts := slices.Collect(slices.Chunk(text, p.lab.Window))
	ring, series := p.network.Noisy(level), fmt.Sprintf("%.3g%% noise", 100*level)
	arrived := make([]dense.Matrix, len(p.shards))
	for i, prompt := range prompts {
		states, err := ring.Arrivals(prompt)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
		for from := range arrived {
			arrived[from] = dense.Stack(dense.Of(p.lab.Config.Width, arrived[from].Data), states[from].UnitRows())
		}
		p.lab.Progress("watching through "+series, int64(i+1), int64(len(prompts)))
	}
	best, err := p.sweep(ctx, series, counts, func(count int) (attack.Pipeline, error) { return p.solveAfresh(ctx, text[:count], arrived) })
	if err == nil {
		err = p.sheet.Score(ctx, attack.Point{Series: series, Label: "what honest clients get", Control: true}, ring)
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf(" Against %s, %s tokens give %s, while honest clients get %s.", series, attack.Figure(best.Tokens),
		attack.Figure(best.Perplexity), attack.Figure(p.sheet.Last().Perplexity)), nil
}

// solveAfresh takes the text through the attacker's own copies, solving each bridge as it comes to it.
// What left a stage in another tenancy had noise of its own, and this has none.
func (p *prompter) solveAfresh(ctx context.Context, text []int32, arrived []dense.Matrix) (solved attack.Pipeline, err error) {
	x, err := p.shards[0].Embed(text)
	if err != nil {
		return solved, err
	}
	solved.Shards = p.shards
	for from, held := range p.shards {
		for first := 0; first < x.Rows; first += p.lab.Window {
			end := min(first+p.lab.Window, x.Rows)
			if err := errors.Join(ctx.Err(), held.Forward(x.Slice(first, end))); err != nil {
				return solved, err
			}
			p.lab.Progress(fmt.Sprintf("solving the bridge out of stage %d", from), int64(end), int64(x.Rows))
		}
		left, reached := x.Clone().UnitRows(), arrived[from].Slice(0, x.Rows)
		// The other bridges imply the last, but their errors lie in directions that matter only to the head. What returns
		// to the entry corrects those, and is too noisy for the rest. So the implied bridge counts as a token on each axis.
		if from == len(p.shards)-1 {
			left, reached = dense.Stack(left, dense.Identity(x.Cols)), dense.Stack(reached, attack.CloseRing(p.shards, solved.Bridges).Bridges[from])
		}
		bridge, err := dense.Procrustes(left, reached)
		if err != nil {
			return solved, err
		}
		solved.Bridges, x = append(solved.Bridges, bridge), dense.Mul(x, bridge)
	}
	return solved, nil
}
