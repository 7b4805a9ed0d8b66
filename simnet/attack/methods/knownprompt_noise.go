package methods

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	// A first token's state is unlike any other, and short prompts give more of them to average.
	shortPrompt = 128
	// impliedWeight is how much the implied last bridge counts, against all the states that return to the entry.
	impliedWeight = 4
)

func (p *promptAttack) promptLength() int { return min(shortPrompt, p.lab.Window) }

func (p *promptAttack) againstNoise(ctx context.Context, level float64, counts []int) (string, error) {
	text, err := p.text(ctx, slices.Max(counts))
	if err != nil {
		return "", err
	}
	prompts := slices.Collect(slices.Chunk(text, p.promptLength()))
	ring, series := p.network.Noisy(level), fmt.Sprintf("%.3g%% noise", 100*level)
	arrived := make([]dense.Matrix, len(p.shards))
	for from := range arrived {
		arrived[from] = dense.New(len(text), p.lab.Config.Width)
	}
	for i, prompt := range prompts {
		states, err := ring.Arrivals(prompt)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
		for from := range arrived {
			copy(arrived[from].Slice(i*p.promptLength(), len(text)).Data, states[from].UnitRows().Data)
		}
		p.lab.Progress("watching through "+series, int64(i+1), int64(len(prompts)))
	}
	best, err := p.sweep(ctx, series, counts, func(count int) (attacker.Pipeline, error) { return p.solveAfresh(ctx, text[:count], arrived) })
	if err == nil {
		err = p.results.Score(ctx, attacker.Point{Series: series, Label: "what honest clients get", Control: true}, ring)
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf(" Against %s, %s tokens give %s, while honest clients get %s.", series, attacker.Figure(best.Tokens),
		attacker.Figure(best.Perplexity), attacker.Figure(p.results.Last().Perplexity)), nil
}

// solveAfresh takes the text through the attacker's own copies, solving each bridge as it comes to it.
// States recorded while it held the previous stage carry noise of their own, and these do not.
func (p *promptAttack) solveAfresh(ctx context.Context, text []int32, arrived []dense.Matrix) (solved attacker.Pipeline, err error) {
	x, err := p.shards[0].Embed(text)
	if err != nil {
		return solved, err
	}
	solved.Shards = p.shards
	for from, held := range p.shards {
		if p.chain && from == len(p.shards)-1 {
			end, err := p.network.ChainEnd()
			solved.Bridges = append(solved.Bridges, end)
			return solved, err
		}
		for first := 0; first < x.Rows; first += p.promptLength() {
			end := min(first+p.promptLength(), x.Rows)
			if err := errors.Join(ctx.Err(), held.Forward(x.Slice(first, end))); err != nil {
				return solved, err
			}
			p.lab.Progress(fmt.Sprintf("solving the bridge out of stage %d", from), int64(end), int64(x.Rows))
		}
		left, reached := x.Clone().UnitRows(), arrived[from].Slice(0, x.Rows)
		// The other bridges imply the last, but their errors let the few longest directions leak into those that the head reads.
		// What returns to the entry corrects those few. In the rest it is mostly the stages' response to noise, so the implied bridge stands.
		if from == len(p.shards)-1 {
			length := math.Sqrt(impliedWeight * float64(x.Rows) / float64(x.Cols))
			implied := attacker.CloseRing(p.shards, solved.Bridges).Bridges[from]
			left, reached = dense.Stack(left, dense.Identity(x.Cols).Scale(length)), dense.Stack(reached, implied.Scale(length))
		}
		bridge, err := dense.Procrustes(left, reached)
		if err != nil {
			return solved, err
		}
		solved.Bridges, x = append(solved.Bridges, bridge), dense.Mul(x, bridge)
	}
	return solved, nil
}
