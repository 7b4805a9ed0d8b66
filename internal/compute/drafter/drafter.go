// Package drafter guesses a model's next tokens with no second model, and learns to do so from text that the model writes.
//
// A small network takes the state from which a token was drawn, and that token, and guesses the next state, which the model's own head
// scores (Li et al., 2024: EAGLE, here without attention). A ranker then weighs those scores against what followed the same
// tokens earlier in the text, and in the model's own writing.
package drafter

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/compute/sample"
)

// A Model is the one whose tokens are guessed.
type Model struct {
	// Ends has its embedding and its head.
	Ends         *engine.Stage
	Width, Vocab int
	// Weights names all of its weights. A head's file opens only under the same name.
	Weights string
}

func (m Model) lacks(token int32) bool { return token < 0 || int(token) >= m.Vocab }

// shortlistTokens is how many of the commonest tokens are always scored. Others are only if the text or the phrases suggest them.
const shortlistTokens = 4096

// A Head is what a Learner knew at one time. It never changes, and is safe for concurrent use.
type Head struct {
	model   Model
	shape   shape
	weights []float32
	scales  scales
	ranker  ranker
	phrases phrases

	// These follow from the others.
	matrices  []kernel.Matrix
	frequency []float32 // of each token, among the phrases' followers
	shortlist []int32
	place     []int32 // of each token in the shortlist, or -1
	scorer    kernel.Matrix
}

// pack derives what a Stepper reads.
func (h *Head) pack() error {
	m, tier := h.model, h.model.Ends.Pool().Tier()
	h.matrices = nil
	for _, w := range h.shape.split(h.weights) {
		h.matrices = append(h.matrices, packed(tier, w))
	}
	h.frequency = h.phrases.frequencies(m.Vocab)
	h.shortlist = make([]int32, m.Vocab)
	for token := range h.shortlist {
		h.shortlist[token] = int32(token)
	}
	slices.SortStableFunc(h.shortlist, func(a, b int32) int { return descending(h.frequency[a], h.frequency[b]) })
	h.shortlist, h.place = slices.Clone(h.shortlist[:min(shortlistTokens, m.Vocab)]), slices.Repeat([]int32{-1}, m.Vocab)
	for i, token := range h.shortlist {
		h.place[token] = int32(i)
	}
	rows := engine.NewDense(len(h.shortlist), m.Width)
	err := m.Ends.HeadRows(h.shortlist, rows.Values)
	h.scorer = packed(tier, rows)
	return err
}

func packed(tier kernel.Tier, w engine.Dense) kernel.Matrix {
	format := kernel.Q8
	if w.Cols%kernel.BlockSize != 0 {
		format = kernel.F16
	}
	m := kernel.NewMatrix(format, w.Rows, w.Cols, make([]byte, format.PackedBytes(w.Rows, w.Cols)))
	tier.Store(&m, w.Values)
	return m
}

// best keeps the candidates with the highest scores, in order.
type best struct {
	limit int
	kept  []sample.Rival
}

func (b *best) reset(limit int) { b.limit, b.kept = limit, b.kept[:0] }

func (b *best) offer(token int32, score float32) {
	at := len(b.kept)
	if at < b.limit {
		b.kept = append(b.kept, sample.Rival{})
	} else if at--; !(score > b.kept[at].Logprob) {
		return
	}
	for ; at > 0 && score > b.kept[at-1].Logprob; at-- {
		b.kept[at] = b.kept[at-1]
	}
	b.kept[at] = sample.Rival{ID: token, Logprob: score}
}

// offerAll offers each score under its index.
func (b *best) offerAll(scores []float32) {
	floor := float32(math.Inf(-1))
	for i, score := range scores {
		if score > floor {
			if b.offer(int32(i), score); len(b.kept) == b.limit {
				floor = b.kept[b.limit-1].Logprob
			}
		}
	}
}

func descending(a, b float32) int {
	switch {
	case a > b:
		return -1
	case a < b:
		return 1
	}
	return 0
}

func isFinite(tier kernel.Tier, values []float32) bool { return tier.Peak(values) <= math.MaxFloat32 }

func log(x float32) float32  { return float32(math.Log(float64(x))) }
func exp(x float32) float32  { return float32(math.Exp(float64(x))) }
func sqrt(x float32) float32 { return float32(math.Sqrt(float64(x))) }

func truth(b bool) float32 {
	if b {
		return 1
	}
	return 0
}

func padded(n int) int { return (n + kernel.Lanes - 1) / kernel.Lanes * kernel.Lanes }
