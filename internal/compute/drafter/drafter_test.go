package drafter

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openModel(t testing.TB, seed uint64) Model {
	dir := t.TempDir()
	must(t, testmodel.Write(dir, seed))
	checkpoint, err := model.Open(dir)
	must(t, err)
	defer func() { must(t, checkpoint.Close()) }()
	c, path := checkpoint.Config, filepath.Join(dir, "whole.gguf")
	must(t, shard.WriteWhole(context.Background(), path, checkpoint, model.F32, nil))
	whole, err := engine.Open(path, c, model.Range{End: c.Layers}, model.F32, engine.NewPool(1))
	must(t, err)
	t.Cleanup(whole.Close)
	return Model{Ends: whole, Width: c.Width, Vocab: c.Vocab, Weights: "tiny"}
}

// write returns an answer of 40 tokens, and its states as a ring returns them.
func write(t testing.TB, m Model, seed uint64) (p *Passage, states [][]float32) {
	p, cache, sampler := m.NewPassage(true), m.Ends.NewCache(), sample.New(sample.Params{Temperature: 1, TopK: 3, Seed: seed})
	defer cache.Free()
	for text := []int32{int32(seed % 256)}; len(text) <= 40; {
		x, logits := make([]float32, m.Width), make([]float32, m.Vocab)
		must(t, errors.Join(m.Ends.Embed(text[len(text)-1:], x), m.Ends.Forward([]engine.Span{{Cache: cache, Position: len(text) - 1, Count: 1}}, x), m.Ends.Logits(x, logits)))
		token, err := sampler.Pick(logits, len(text))
		must(t, errors.Join(err, p.Add(text, x, logits)))
		text, states = append(text, token), append(states, x)
	}
	return p, states
}

func newLearner(t testing.TB, m Model, passages int) *Learner {
	l := NewLearner(m, nil, 1<<20, rand.New(rand.NewPCG(1, 2)))
	for seed := range passages {
		p, _ := write(t, m, uint64(seed))
		l.Add(p)
	}
	return l
}

func early() float64 { return 0 }

func learn(t testing.TB, m Model, passages int) *Head {
	h, _, err := newLearner(t, m, passages).Learn(context.Background(), true, early)
	must(t, err)
	return h
}

// hits returns how often the model's likeliest token is the first guess at new text, and the network's favourite: from a true state, and from a guessed one.
func hits(t *testing.T, h *Head) (shares, network [2]float64) {
	const passages = 8
	for seed := range uint64(passages) {
		p, states := write(t, h.model, 1000+seed)
		stepper := h.NewStepper()
		for i := range 38 {
			for depth := range shares {
				guesses, err := stepper.Step(states[i], [][]int32{p.textOf(i + 1 + depth)}, depth > 0)
				must(t, err)
				var sum float32
				for _, guess := range guesses[0] {
					sum += exp(guess.Logprob)
				}
				if sum > 1.0001 || !slices.IsSortedFunc(guesses[0], func(a, b sample.Rival) int { return descending(a.Logprob, b.Logprob) }) {
					t.Fatalf("%v are no probabilities in order", guesses[0])
				}
				want := p.likeliest[i+1+depth].tokens[0]
				shares[depth] += float64(truth(guesses[0][0].ID == want)) / (38 * passages)
				network[depth] += float64(truth(stepper.rows[0].tokens[0] == want)) / (38 * passages)
			}
		}
	}
	return shares, network
}

func TestStudyImprovesGuessesAtNewText(t *testing.T) {
	l := newLearner(t, openModel(t, 1), 60)
	h, _, err := l.Learn(t.Context(), true, func() float64 { return 1 })
	must(t, err)
	byPhrases, unstudied := hits(t, h)
	for range 3 { // A round of so little text has few steps.
		h, _, err = l.Learn(t.Context(), true, early)
		must(t, err)
	}
	_, studied := hits(t, h)
	for depth := range studied {
		if least := unstudied[depth] + 0.07; studied[depth] < least || byPhrases[depth] < least {
			t.Errorf("at depth %d the network has %.2f before study and %.2f after, and phrases alone have %.2f", depth+1, unstudied[depth], studied[depth], byPhrases[depth])
		}
	}
}

// checkGradient compares it, along random directions in some values, with central differences.
func checkGradient(t *testing.T, values, gradient []float32, loss func() float64) {
	t.Helper()
	const step = 0.002
	random, gradient, start := rand.New(rand.NewPCG(3, 4)), slices.Clone(gradient), slices.Clone(values)
	direction, want := make([]float32, len(values)), 0.0
	for i, g := range gradient { // A random half of the gradient's signs keeps the slope well above rounding.
		direction[i] = float32(math.Copysign(random.Float64(), float64(g))) / sqrt(float32(len(values)))
		want += float64(direction[i] * g)
	}
	at := func(distance float32) float64 {
		for i := range values {
			values[i] = start[i] + distance*direction[i]
		}
		return loss()
	}
	got := (at(step) - at(-step)) / (2 * step)
	if copy(values, start); want == 0 || math.Abs(got-want) > 0.02*want {
		t.Errorf("the slope is %g, and the gradient gives %g", got, want)
	}
}

func TestGradientsAgreeWithFiniteDifferences(t *testing.T) {
	l := newLearner(t, openModel(t, 1), 8)
	h, _, err := l.Learn(t.Context(), true, early)
	must(t, err)
	trainer := l.trainer
	trainer.examples, trainer.carried = l.shuffled(l.studied)[:16], nil
	must(t, trainer.load())
	for i, w := range h.shape.split(l.weights) {
		trainer.differentiate(t.Context())
		checkGradient(t, w.Values, h.shape.split(trainer.gradient)[i].Values, func() float64 { return trainer.differentiate(t.Context()) })
	}

	trials, _, err := examine(t.Context(), h, l.fresh)
	must(t, err)
	pool, gradient, units, one := engine.NewPool(1), make(ranker, rankerSize), new(engine.Dense), trials[5]
	h.ranker.addGradient(pool, gradient, one, units)
	checkGradient(t, h.ranker, gradient, func() (loss float64) {
		scores, other, otherOdds := make([]float32, len(one.odds)), 1.0, 1.0
		h.ranker.rank(pool, scores, units, one.features)
		for i, score := range scores {
			loss, other, otherOdds = loss-float64(one.odds[i]*score), other-math.Exp(float64(score)), otherOdds-float64(one.odds[i])
		}
		return loss - otherOdds*math.Log(other)
	})
}

func TestAnInterruptedRoundGoesOn(t *testing.T) {
	l := newLearner(t, openModel(t, 1), 20)
	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := l.Learn(ctx, true, func() float64 {
		if l.step == 2 {
			cancel()
		}
		return 0
	})
	steps := l.steps
	if !errors.Is(err, context.Canceled) || l.trainer.steps != 2 {
		t.Fatalf("after %d steps it returned %v", l.trainer.steps, err)
	}
	if _, _, err = l.Learn(t.Context(), true, early); err != nil || l.trainer.steps != steps {
		t.Fatalf("it took %d of %d steps: %v", l.trainer.steps, steps, err)
	}
}

func TestBadInputIsRefusedOrGivesNoGuess(t *testing.T) {
	m := openModel(t, 1)
	stepper := learn(t, m, 4).NewStepper()
	for _, text := range [][]int32{nil, {-1}, {int32(m.Vocab), 1}} {
		if _, err := stepper.Step(make([]float32, m.Width), [][]int32{text}, false); err == nil {
			t.Errorf("it took %v", text)
		}
	}
	nan := slices.Repeat([]float32{float32(math.NaN())}, m.Width)
	if m.NewPassage(true).Add([]int32{1}, nan, make([]float32, m.Vocab)) == nil {
		t.Error("a passage took NaN")
	}
	guesses, err := stepper.Step(nan, [][]int32{{1, 2}}, false)
	if err != nil || slices.ContainsFunc(guesses[0], func(r sample.Rival) bool { return !(r.Logprob <= 0) }) {
		t.Errorf("NaN gave %v and %v", guesses, err)
	}
}

func TestAFileOpensOnlyWholeAndForItsWeights(t *testing.T) {
	m, progress := openModel(t, 1), Progress{Tokens: 1, Time: 2, Finished: 3, Accuracy: 0.5}
	h := learn(t, m, 8)
	data, err := m.Encode(h, progress)
	must(t, err)
	read, got, err := m.Decode(data)
	if must(t, err); got != progress || !reflect.DeepEqual(read, h) {
		t.Error("it came back changed")
	}
	renamed, flipped := m, slices.Clone(data)
	renamed.Weights, flipped[len(data)/2] = "other", ^data[len(data)/2]
	for name, c := range map[string]struct {
		Model
		data []byte
	}{"renamed": {renamed, data}, "other embeddings": {openModel(t, 2), data}, "flipped": {m, flipped}, "cut": {m, data[:len(data)-1]}, "empty": {m, nil}} {
		if _, _, err := c.Decode(c.data); err == nil {
			t.Errorf("%s: it opened", name)
		}
	}
}

// FuzzDecode patches a real file, and mends its checksum.
func FuzzDecode(f *testing.F) {
	m := openModel(f, 1)
	whole, err := m.Encode(learn(f, m, 2), Progress{})
	must(f, err)
	end := uint32(len(whole) - crc32.Size)
	for _, at := range []uint32{0, 48, 80, 84, 100, end - uint32(binary.Size(phrase{})) + 4*phraseTokens} {
		f.Add(at, []byte{0xff, 0xff, 0xff, 0x7f}, end)
	}
	f.Add(uint32(0), []byte{}, uint32(binary.Size(header{})))
	f.Fuzz(func(t *testing.T, at uint32, patch []byte, length uint32) {
		data := slices.Clone(whole[:min(length, end)])
		copy(data[min(int(at%end), len(data)):], patch)
		if h, _, _ := m.Decode(binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))); h != nil {
			for token := range int32(8) {
				_, err := h.NewStepper().Step(make([]float32, m.Width), [][]int32{{token}}, false)
				must(t, err)
			}
		}
	})
}

func TestAPassageKeepsTheLikeliestOddsAndNothingOfTheVocabularysSize(t *testing.T) {
	m := openModel(t, 1)
	p, logits, sum := m.NewPassage(true), make([]float32, 50_001), 0.0
	for i := range logits {
		logits[i] = float32(i%1000) / 100
	}
	logits[40_000] = 15
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	must(t, p.Add([]int32{1}, slices.Repeat([]float32{1}, m.Width), logits))
	if got, want := p.likeliest[0], math.Exp(15)/sum; got.tokens[0] != 40_000 || math.Abs(float64(got.odds[0])/want-1) > 1e-4 {
		t.Errorf("got %v, and not odds of %v", got, want)
	}
	if cap(p.spare) > 2*m.Width {
		t.Errorf("it holds %d spare values", cap(p.spare))
	}
}
