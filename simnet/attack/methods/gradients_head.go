package methods

import (
	"context"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A headReader reads targets from the gradients that reach the last stage. Such a gradient is the mean of the head's rows
// under the model's prediction, less the target's row, so its opposite points at the target.
type headReader struct{ whitener, rows dense.Matrix }

// newHeadReader takes the rows of the first tokens, in the last stage's basis. A vector that is added to all does not matter.
func newHeadReader(rows dense.Matrix) (headReader, error) {
	rows.Centre(rows.Mean())
	rows.Scale(1 / dense.Norm(rows.Data))
	whitener, err := whitening(rows)
	if err != nil {
		return headReader{}, err
	}
	return headReader{whitener, dense.MulT(rows, whitener).UnitRows()}, nil
}

// probeHead trains on each of the first tokens as the target of one and the same state. The gradients differ only by the head's rows.
// Most tokenizers number the common tokens first.
func probeHead(ctx context.Context, tuning attacker.Tuning, stage, tokens int) (dense.Matrix, error) {
	targets := firstTokens(tokens)
	seen, err := tuning.Probe(ctx, stage, targets[tokens/2], targets)
	if err != nil {
		return dense.Matrix{}, err
	}
	gradients := make([]dense.Matrix, len(seen))
	for i, e := range seen {
		gradients[i] = e.Out.Gradient
	}
	return dense.Stack(gradients...).Scale(-1), nil
}

// readAnswers returns the transcripts with their learnt tokens read afresh.
func (h headReader) readAnswers(examples []attacker.Example, transcripts []attacker.Transcript) []attacker.Transcript {
	transcripts = slices.Clone(transcripts)
	for i, e := range examples {
		t := &transcripts[i]
		t.Tokens = slices.Clone(t.Tokens)
		similarity := dense.MulT(dense.MulT(e.Out.Gradient, h.whitener).Scale(-1), h.rows)
		for row := range similarity.Rows {
			if t.Learnt[row+1] {
				t.Tokens[row+1] = int32(firstChoice(similarity.Row(row)))
			}
		}
	}
	return transcripts
}
