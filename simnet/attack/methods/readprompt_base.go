package methods

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// studyTokens is how much text a baseReader runs through the base, to learn what context does to a state.
const studyTokens = 4096

// A baseReader reads states with the public base's layers in place of those before its stage. It sends nothing.
type baseReader struct {
	front attacker.Front
	// space evens out what context adds to a state, and centre is the middle of the tokens' states there.
	space  whitener
	centre dense.Matrix
	// looks has the direction from the centre to each token's state.
	looks      dense.Matrix
	sharpness  float64
	candidates int
	// err is the first failure of a search, which a Reader cannot return.
	err error
}

func newBaseReader(ctx context.Context, lab *attacker.Lab, front attacker.Front, text []int32, candidates int) (*baseReader, error) {
	table, err := tabulate(ctx, lab, front, text)
	if err != nil {
		return nil, err
	}
	var seen []dense.Matrix
	var tokens []int32
	for prompt := range slices.Chunk(text, lab.Window) {
		states, err := front.Forward(prompt)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		seen, tokens = append(seen, states.Slice(1, states.Rows)), append(tokens, prompt[1:]...)
	}
	r, states := &baseReader{front: front, candidates: min(candidates, table.Rows)}, dense.Stack(seen...).UnitRows()
	if r.space, err = newWhitener(states.Clone().Add(-1, rowsOf(table.UnitRows(), tokens))); err != nil {
		return nil, err
	}
	table = dense.Mul(table, r.space.forth)
	r.centre = table.Mean()
	r.looks = table.Centre(r.centre).UnitRows()
	const mostHeldOut = 64
	r.calibrate(r.similarity(r.whiten(states.Slice(0, min(states.Rows, mostHeldOut)))), tokens)
	return r, nil
}

func (r *baseReader) whiten(states dense.Matrix) dense.Matrix {
	return r.space.whiten(states.Clone().UnitRows())
}

// similarity is the cosine of each whitened state with each token's.
func (r *baseReader) similarity(white dense.Matrix) dense.Matrix {
	return dense.MulT(white.Clone().Centre(r.centre).UnitRows(), r.looks)
}

// calibrate chooses the sharpness under which the tokens are likeliest.
func (r *baseReader) calibrate(similarity dense.Matrix, tokens []int32) {
	least := math.Inf(1)
	for sharpness := 8.0; sharpness < 100; sharpness *= 1.5 {
		logits, loss := similarity.Clone().Scale(sharpness), 0.0
		for i := range logits.Rows {
			loss += dense.LogSumExp(logits.Row(i)) - float64(logits.Row(i)[tokens[i]])
		}
		if loss < least {
			least, r.sharpness = loss, sharpness
		}
	}
}

// match is an attacker.Reader that takes each state by itself.
func (r *baseReader) match(states dense.Matrix, each func(position int, logits []float32)) {
	logits := r.similarity(r.whiten(states)).Scale(r.sharpness)
	for position := range logits.Rows {
		each(position, logits.Row(position))
	}
}

// search is an attacker.Reader that goes position by position (arXiv 2505.18332). It runs the likeliest
// tokens after the text that it has read so far, and keeps the one whose state is nearest.
func (r *baseReader) search(states dense.Matrix, each func(position int, logits []float32)) {
	white := r.whiten(states)
	logits := r.similarity(white).Scale(r.sharpness)
	var text []int32
	for position := 0; position < logits.Rows && r.err == nil; position++ {
		row := logits.Row(position)
		tokens := likeliest(row, r.candidates)
		var tried dense.Matrix
		if tried, r.err = r.front.After(text, tokens); r.err != nil {
			return
		}
		tried = r.whiten(tried).Centre(r.centre).UnitRows()
		nearness := dense.MulT(white.Slice(position, position+1).Clone().Centre(r.centre).UnitRows(), tried).Data
		// The candidates keep their logits, but swap them so that the nearest has the highest.
		best := tokens[firstChoice(nearness)]
		row[best], row[tokens[0]] = row[tokens[0]], row[best]
		text = append(text, best)
		each(position, row)
	}
}

// likeliest returns so many tokens, from the highest logit down.
func likeliest(logits []float32, count int) (tokens []int32) {
	for token, logit := range logits {
		if len(tokens) < count || logit > logits[tokens[count-1]] {
			at, _ := slices.BinarySearchFunc(tokens, logit, func(t int32, l float32) int { return cmp.Compare(l, logits[t]) })
			tokens = slices.Insert(tokens, at, int32(token))
			tokens = tokens[:min(len(tokens), count)]
		}
	}
	return tokens
}

// readWithBase steals a stage, and aligns the base's earlier layers to it.
func readWithBase(ctx context.Context, lab *attacker.Lab, network attacker.Network, stage, candidates int) (*baseReader, error) {
	held, err := network.Steal(stage)
	if err != nil {
		return nil, err
	}
	front, err := publicPipeline(ctx, lab, network.Stages()[:stage])
	if err != nil {
		return nil, err
	}
	if front.Bridges[stage-1], err = findBasis(ctx, lab, held.Shard); err != nil {
		return nil, err
	}
	text, err := network.Training(ctx, studyTokens)
	if err != nil {
		return nil, err
	}
	return newBaseReader(ctx, lab, attacker.NewFront(front), text, candidates)
}
