package backprop

import "math/rand/v2"

// A Batch is sequences of tokens end to end, and the token that follows each.
type Batch struct {
	Tokens, Targets []int32
	Lengths         []int
}

// Batches yields a text in shuffled runs, and repeats none until it has yielded them all.
type Batches struct {
	text   []int32
	length int
	random *rand.Rand
	starts []int
}

// NewBatches cuts a text of two tokens or more into runs of up to so many.
func NewBatches(text []int32, length int, random *rand.Rand) *Batches {
	return &Batches{text: text, length: min(length, len(text)-1), random: random}
}

// Next returns a batch of exactly so many tokens.
func (b *Batches) Next(tokens int) (batch Batch) {
	for len(batch.Tokens) < tokens {
		if len(b.starts) == 0 {
			b.shuffle()
		}
		n := min(b.length, tokens-len(batch.Tokens))
		run := b.text[b.starts[0]:][:n+1]
		batch.Tokens, batch.Targets = append(batch.Tokens, run[:n]...), append(batch.Targets, run[1:]...)
		batch.Lengths, b.starts = append(batch.Lengths, n), b.starts[1:]
	}
	return batch
}

func (b *Batches) shuffle() {
	runs := (len(b.text) - 1) / b.length
	offset := b.random.IntN(len(b.text) - runs*b.length)
	for _, run := range b.random.Perm(runs) {
		b.starts = append(b.starts, offset+run*b.length)
	}
}
