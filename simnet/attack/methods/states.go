package methods

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// tabulate returns the state of each token of the vocabulary. It comes after the commonest token of a text,
// because a sequence's first state is unlike the others.
func tabulate(ctx context.Context, lab *attacker.Lab, front attacker.Front, text []int32) (dense.Matrix, error) {
	vocab, prefix := lab.Config.Vocab, []int32{int32(firstChoice(attacker.NewUnigram(lab.Config.Vocab, text)))}
	var parts []dense.Matrix
	for tokens := range slices.Chunk(firstTokens(vocab), 2048) {
		states, err := front.After(prefix, tokens)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return states, err
		}
		parts = append(parts, states)
		lab.Progress("making a table of states", int64(tokens[len(tokens)-1]+1), int64(vocab))
	}
	return dense.Stack(parts...), nil
}

func firstTokens(count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = int32(i)
	}
	return tokens
}

// rowsOf returns a copy of a table's row for each token.
func rowsOf(table dense.Matrix, tokens []int32) dense.Matrix {
	rows := dense.New(len(tokens), table.Cols)
	for i, token := range tokens {
		copy(rows.Row(i), table.Row(int(token)))
	}
	return rows
}

// A whitener centres rows and evens out their directions, so that each value is of about size 1.
type whitener struct{ mean, forth, back dense.Matrix }

func newWhitener(rows dense.Matrix) (whitener, error) {
	w := whitener{mean: rows.Mean()}
	centred := rows.Clone().Centre(w.mean).Scale(1 / math.Sqrt(float64(rows.Rows)))
	values, vectors, err := dense.Eigen(dense.TMul(centred, centred))
	if err != nil {
		return w, err
	}
	// The ridge goes by the median, since a few directions may hold most of the variance.
	ridge := max(values[len(values)/2], values[len(values)-1]*1e-5) + 1e-12
	w.forth = dense.Spectral(values, vectors, func(v float64) float64 { return 1 / math.Sqrt(max(v, 0)+ridge) })
	w.back = dense.Spectral(values, vectors, func(v float64) float64 { return math.Sqrt(max(v, 0) + ridge) })
	return w, nil
}

func (w whitener) whiten(rows dense.Matrix) dense.Matrix {
	return dense.Mul(rows.Clone().Centre(w.mean), w.forth)
}

func (w whitener) restore(rows dense.Matrix) dense.Matrix {
	return dense.Mul(rows, w.back).Centre(w.mean.Clone().Scale(-1))
}
