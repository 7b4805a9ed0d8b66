package drafter

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
)

const (
	// The network studies so many examples for each new token and, at the end, for each token that is kept. More would overfit.
	roundPasses = 1.75
	finalPasses = 2
	// heldTokens of the newest answers are kept from the network and the phrases for a round. The ranker learns from those how far to trust each.
	heldTokens = 4096
)

// A Learner makes heads from passages. It is for one goroutine.
type Learner struct {
	model   Model
	random  *rand.Rand
	weights []float32
	scales  scales
	ranker  ranker
	phrases phrases

	trainer        *trainer
	studied, fresh []*Passage
	maxTokens      int // of those studied
	// queue is the examples that come next. The round has taken so many of its steps.
	queue       []example
	step, steps int
	last        bool
}

// NewLearner goes on from a head, or starts afresh if that is nil. It forgets the oldest passages that it has studied, beyond so many bytes.
func NewLearner(m Model, from *Head, bytes int64, random *rand.Rand) *Learner {
	l := &Learner{model: m, random: random, maxTokens: int(bytes) / (m.Width + 8*teacherTokens)}
	if from == nil {
		l.weights, l.ranker = newWeights(shapeOf(m.Width), random), newRanker(random)
	} else {
		l.weights, l.scales, l.ranker, l.phrases = slices.Clone(from.weights), from.scales, from.ranker, from.phrases
	}
	l.trainer = newTrainer(m, &l.scales, l.weights, random)
	return l
}

// Add takes over a passage.
func (l *Learner) Add(p *Passage) {
	if p.Len() > 1 {
		p.trim()
		l.fresh = append(l.fresh, p)
	}
}

// ErrNoText means that too few passages have been added to learn from.
var ErrNoText = errors.New("the model has written too little to learn from")

// Learn studies the passages that are new, and returns a head, and how often its first guess was the model's likeliest token in answers that it had
// not studied. The last round studies all passages again. If ctx ends, the next call goes on from there.
// late is the share of its time that has gone: the round hurries so as to end when that is 1.
func (l *Learner) Learn(ctx context.Context, last bool, late func() float64) (_ *Head, accuracy float64, err error) {
	if l.steps == 0 || last != l.last {
		if err := l.beginRound(last); err != nil {
			return nil, 0, err
		}
	}
	// After a restart only the newest text is at hand, which must not outweigh what was learnt from the rest.
	share := min(math.Sqrt(float64(tokensOf(l.studied))/float64(len(l.phrases))), 1)
	for ; l.step < l.steps && late() < 1; l.step++ {
		// The rate falls in each round, so that each head is a settled one.
		left := 1 - max(float64(l.step)/float64(l.steps), min(late(), 1))
		if !last {
			left = min(3*left, 1)
		}
		if err := l.trainer.step(ctx, share*left, l.nextExample); err != nil {
			return nil, 0, err
		}
	}
	h := &Head{model: l.model, shape: shapeOf(l.model.Width), weights: slices.Clone(l.weights), scales: l.scales, ranker: slices.Clone(l.ranker), phrases: l.phrases}
	if err := h.pack(); err != nil {
		return nil, 0, err
	}
	trials, accuracy, err := examine(ctx, h, l.fresh)
	if err == nil {
		h.ranker.fit(ctx, trials, l.random)
	}
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, 0, err
	}
	if !isFinite(l.trainer.pass.tier, h.ranker) {
		h.ranker = l.ranker
	}
	l.ranker, l.step, l.steps, h.phrases = h.ranker, 0, 0, l.phrases.with(l.fresh)
	return h, accuracy, h.pack()
}

// beginRound leaves only the passages that are held back among the fresh ones.
func (l *Learner) beginRound(last bool) error {
	// An answer is held back with the question that comes before it.
	cut := len(l.fresh)
	for room := min(heldTokens, (tokensOf(l.fresh)+tokensOf(l.studied))/4); cut > 0 && (room > 0 || !l.fresh[cut-1].isAnswer); cut-- {
		room -= l.fresh[cut-1].Len()
	}
	released, held := l.fresh[:cut], slices.Clone(l.fresh[cut:])
	if len(released)+len(l.studied) == 0 {
		return ErrNoText
	}
	if l.scales.spread == 0 {
		if err := l.measure(released); err != nil {
			return err
		}
	}
	l.fresh, l.studied, l.phrases = held, append(l.studied, released...), l.phrases.with(released)
	for excess := tokensOf(l.studied) - l.maxTokens; excess > 0 && len(l.studied) > 1; l.studied = slices.Delete(l.studied, 0, 1) {
		excess -= l.studied[0].Len()
	}
	examples := roundPasses * float64(tokensOf(released))
	if l.queue = l.shuffled(released); last {
		examples += finalPasses * float64(tokensOf(l.studied))
	}
	l.step, l.steps, l.last = 0, int(examples)/batchRows+1, last
	return nil
}

func tokensOf(passages []*Passage) (n int) {
	for _, p := range passages {
		n += p.Len()
	}
	return n
}

func (l *Learner) shuffled(passages []*Passage) (examples []example) {
	for _, p := range passages {
		for i := 1; i < p.Len(); i++ {
			examples = append(examples, example{p, i})
		}
	}
	l.random.Shuffle(len(examples), func(i, j int) { examples[i], examples[j] = examples[j], examples[i] })
	return examples
}

func (l *Learner) nextExample() example {
	if len(l.queue) == 0 {
		l.queue = l.shuffled(l.studied)
	}
	next := l.queue[0]
	l.queue = l.queue[1:]
	return next
}

// measure sets the scales.
func (l *Learner) measure(passages []*Passage) error {
	width, tier, n := l.model.Width, l.model.Ends.Pool().Tier(), tokensOf(passages)
	s := scales{state: make([]float32, width), embedding: make([]float32, width)}
	row, squares := make([]float32, width), 0.0
	for _, p := range passages {
		for i := range p.Len() {
			p.state(i, row)
			squares += tier.SumSquares(row)
			tier.Add(s.state, row)
			if err := l.model.Ends.Embed([]int32{p.tokenOf(i)}, row); err != nil {
				return err
			}
			tier.Add(s.embedding, row)
		}
	}
	tier.Scale(s.state, s.state, 1/float32(n))
	tier.Scale(s.embedding, s.embedding, 1/float32(n))
	s.spread = sqrt(max(float32(squares/float64(n)-tier.SumSquares(s.state))/float32(width), epsilon))
	l.scales = s
	return nil
}

// examine guesses at each position of some passages, and once more from every second guess that was good.
func examine(ctx context.Context, h *Head, passages []*Passage) (trials []trial, accuracy float64, err error) {
	const rows = 16
	s, width, right, asked := h.NewStepper(), h.model.Width, 0, 0
	for _, p := range passages {
		for first := 1; first < p.Len() && p.isAnswer && ctx.Err() == nil; first += rows {
			states := engine.NewDense(min(rows, p.Len()-first), width)
			var positions []int
			for r := range states.Rows {
				p.state(first+r-1, states.Row(r))
				h.scales.standardise(states.Row(r))
				positions = append(positions, first+r)
			}
			for depth := 0; depth < 3 && len(positions) > 0; depth++ {
				var texts [][]int32
				for _, i := range positions {
					texts = append(texts, p.textOf(i))
				}
				guesses, err := s.step(states.Values[:len(texts)*width], texts, depth > 0)
				if err != nil {
					return nil, 0, err
				}
				deeper := positions[:0]
				for r, i := range positions {
					want := &p.likeliest[i]
					trials = append(trials, newTrial(&s.rows[r], want))
					if depth == 0 {
						asked++
						right += int(truth(isAmong(guesses[r], 1, want.tokens[0])))
					}
					if i+1 < p.Len() && isAmong(guesses[r], 2, p.tokenOf(i+1)) {
						copy(states.Row(len(deeper)), states.Row(r))
						deeper = append(deeper, i+1)
					}
				}
				positions = deeper
			}
		}
	}
	return trials, float64(right) / float64(max(asked, 1)), nil
}

func isAmong(guesses []sample.Rival, first int, token int32) bool {
	return slices.ContainsFunc(guesses[:min(first, len(guesses))], func(c sample.Rival) bool { return c.ID == token })
}

func newTrial(row *ranking, want *likeliest) trial {
	t := trial{slices.Clone(row.features), make([]float32, len(row.tokens))}
	for k, token := range want.tokens {
		if at := slices.Index(row.tokens, token); at >= 0 {
			t.odds[at] += want.odds[k]
		}
	}
	return t
}
