package drafter

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/optimise"
)

const (
	batchRows                 = 512
	peakRate, momentum, decay = 0.006, 0.9, 0.4
	// outGain slows the last matrix, to which the logits are most sensitive.
	outGain = 0.4
	// regression weighs the squared error of a state's values against the cross-entropy of its tokens.
	regression = 2
	// dropped is how many in 256 of the input's values are zeroed.
	dropped = 26
	// A row goes on from its own guess, with this probability, if that gave the token which was drawn at least leastOdds.
	goOn, leastOdds = 0.6, 0.05
)

// sampledTokens is how many of each row's likeliest tokens are scored in all the rows of its batch.
const sampledTokens = 8

// An example is to guess state i of a passage from the one before.
type example struct {
	passage *Passage
	i       int
}

// A trainer improves the network a batch at a time. Rows whose guess was good come again in the next batch with that guess as their input,
// so the network meets its own errors as often as it will in a tree.
type trainer struct {
	model   Model
	scales  *scales
	random  *rand.Rand
	weights []float32

	pass           pass
	gradient, mean []float32
	muon           optimise.Muon
	steps          int

	examples []example
	// carried are the guesses from which the first examples go on.
	carried []float32

	// seen counts, for each token, the rows so far that had it among their sampledTokens.
	seen []float32
	rows float32

	columns                        []int32
	column                         []int32 // for each token, one more than its place in columns
	heads, logits, queries, dState engine.Dense
	corrections, target            []float32
}

func newWeights(s shape, random *rand.Rand) []float32 {
	weights := make([]float32, s.size())
	for _, w := range s.split(weights)[:outMatrix] {
		for i := range w.Values {
			w.Values[i] = float32(random.NormFloat64() / math.Sqrt(float64(3*w.Cols)))
		}
	}
	return weights
}

func newTrainer(m Model, s *scales, weights []float32, random *rand.Rand) *trainer {
	pool := m.Ends.Pool()
	return &trainer{
		model: m, scales: s, random: random, weights: weights, pass: pass{shape: shapeOf(m.Width), tier: pool.Tier()},
		gradient: make([]float32, len(weights)), mean: make([]float32, len(weights)),
		muon: optimise.Muon{Momentum: momentum, Decay: decay, Pool: pool},
		seen: make([]float32, m.Vocab), column: make([]int32, m.Vocab),
	}
}

// step learns from a batch, at a share of the highest rate. It stops within one matrix of the end of ctx.
func (t *trainer) step(ctx context.Context, share float64, next func() example) error {
	for len(t.examples) < batchRows {
		t.examples = append(t.examples, next())
	}
	if err := t.load(); err != nil {
		return err
	}
	t.differentiate(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	t.carry()
	if !isFinite(t.pass.tier, t.gradient) {
		t.examples, t.carried = t.examples[:0], t.carried[:0]
		return nil
	}
	t.steps++
	step := optimise.Step{Number: float64(t.steps), Rate: peakRate * share, Scale: 1}
	gradients, means := t.pass.split(t.gradient), t.pass.split(t.mean)
	for i, w := range t.pass.split(t.weights) {
		if ctx.Err() == nil {
			gain := optimise.MatchAdamW(w)
			if i == outMatrix {
				gain *= outGain
			}
			t.muon.Apply(step, gain, w, gradients[i].Values, means[i].Values)
		}
	}
	return nil
}

// load sets the inputs, and the tokens that are scored.
func (t *trainer) load() error {
	p, width := &t.pass, t.model.Width
	p.resize(len(t.examples))
	t.target = xslices.Resize(t.target, width)
	for _, token := range t.columns {
		t.column[token] = 0
	}
	t.columns = t.columns[:0]
	for r, e := range t.examples {
		state, guessed := t.target, r*width < len(t.carried)
		if guessed {
			state = t.carried[r*width:][:width]
		} else {
			e.passage.state(e.i-1, state)
			t.scales.standardise(state)
		}
		if err := p.setInput(r, t.model, t.scales, state, guessed, e.passage.tokenOf(e.i)); err != nil {
			return err
		}
		t.drop(p.input.Row(r)[:2*width])
		for _, token := range e.passage.likeliest[e.i].tokens[:sampledTokens] {
			if t.seen[token]++; t.column[token] == 0 {
				t.columns = append(t.columns, token)
				t.column[token] = int32(len(t.columns))
			}
		}
	}
	t.rows += float32(len(t.examples))
	// A token stands for those like it that the batch lacks: its weight is one over the chance that a batch has it.
	t.corrections = t.corrections[:0]
	for _, token := range t.columns {
		t.corrections = append(t.corrections, -log(1-exp(-float32(len(t.examples))*t.seen[token]/t.rows)))
	}
	resize(&t.heads, len(t.columns), width)
	return t.model.Ends.HeadRows(t.columns, t.heads.Values)
}

func (t *trainer) drop(values []float32) {
	t.pass.tier.Scale(values, values, 256.0/(256-dropped))
	var bits uint64
	for i := range values {
		if i%8 == 0 {
			bits = t.random.Uint64()
		}
		if bits = bits>>8 | bits<<56; uint8(bits) < dropped {
			values[i] = 0
		}
	}
}

// differentiate sets the gradient of the batch's loss, and returns that loss. It leaves each row's probabilities in logits, less the model's.
func (t *trainer) differentiate(ctx context.Context) (loss float64) {
	p, pool, rows := &t.pass, t.model.Ends.Pool(), len(t.examples)
	weights, gradients := p.split(t.weights), p.split(t.gradient)
	multiply := func(dst, a, b engine.Dense, add bool) {
		switch {
		case ctx.Err() != nil:
		case add:
			pool.MultiplyAdd(dst, a, b)
		default:
			pool.Multiply(dst, a, b)
		}
	}
	p.multiply = func(matrix int, dst, src engine.Dense, add bool) { multiply(dst, src, weights[matrix].T(), add) }
	p.forward()
	resize(&t.queries, rows, p.width)
	resize(&t.dState, rows, p.width)
	resize(&t.logits, rows, len(t.columns))
	for r := range rows {
		t.scales.restore(t.queries.Row(r), p.states.Row(r))
	}
	multiply(t.logits, t.queries, t.heads.T(), false)
	spare := make([]float32, padded(len(t.columns)))
	for r, e := range t.examples {
		loss += t.crossEntropy(t.logits.Row(r), spare, &e.passage.likeliest[e.i])
	}
	multiply(t.dState, t.logits, t.heads, false)
	for r, e := range t.examples {
		e.passage.state(e.i, t.target)
		t.scales.standardise(t.target)
		gradient, weight, squares := t.dState.Row(r), regression/float32(p.width), float32(0)
		for j, v := range p.states.Row(r) {
			miss := v - t.target[j]
			gradient[j], squares = gradient[j]*t.scales.spread+2*weight*miss, squares+miss*miss
		}
		loss += float64(weight * squares)
	}
	p.backward(t.dState, func(matrix int, dOutput, input engine.Dense) {
		multiply(gradients[matrix], dOutput.T(), input, false)
		if matrix != inMatrix {
			multiply(input, dOutput, weights[matrix], false)
		}
	})
	return loss
}

// crossEntropy replaces a row of logits by its gradient.
func (t *trainer) crossEntropy(logits, spare []float32, want *likeliest) (loss float64) {
	tier := t.pass.tier
	tier.Add(spare[:copy(spare, logits)], t.corrections)
	for _, token := range want.tokens[:sampledTokens] {
		spare[t.column[token]-1] = logits[t.column[token]-1]
	}
	peak, sum := tier.SoftmaxPeak(spare, len(logits))
	odds, mass, total := &want.odds, float32(0), peak+log(sum)
	for k, token := range want.tokens {
		if at := t.column[token] - 1; at >= 0 {
			mass += odds[k]
			loss += float64(odds[k] * (total - logits[at]))
		}
	}
	tier.Scale(logits, spare[:len(logits)], mass/sum)
	for k, token := range want.tokens {
		if at := t.column[token] - 1; at >= 0 {
			logits[at] -= odds[k]
		}
	}
	return loss
}

// carry keeps the examples that go on from their guesses.
func (t *trainer) carry() {
	kept := t.examples[:0]
	t.carried = t.carried[:0]
	for r, e := range t.examples {
		if e.i+1 == e.passage.Len() || t.random.Float64() >= goOn {
			continue
		}
		drawn, want := e.passage.tokenOf(e.i+1), &e.passage.likeliest[e.i]
		for k, token := range want.tokens[:sampledTokens] {
			if token == drawn && t.logits.Row(r)[t.column[token]-1]+want.odds[k] >= leastOdds {
				kept, t.carried = append(kept, example{e.passage, e.i + 1}), append(t.carried, t.pass.states.Row(r)...)
				break
			}
		}
	}
	t.examples = kept
}
