package drafter

import (
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/compute/sample"
)

const (
	// maxGuesses is the most that Step returns for a row.
	maxGuesses = 16

	// The ranker sees so many of the network's favourites, of the text's tokens, and of the phrases' followers.
	fromNetwork, fromText, fromPhrases = 16, 14, 10
	// textTokens is how many of the text's latest different tokens are scored, beside those that followed its last.
	textTokens = 192
	// maxRareRows bounds the rows that a Stepper keeps of the model's head.
	maxRareRows = 512
	chunkRows   = 4 * kernel.PanelRows
)

// A Stepper guesses for one answer. It is for one goroutine.
type Stepper struct {
	head *Head
	pass pass
	pool *engine.Pool // of one thread

	blocks          []kernel.Block
	queries, logits engine.Dense
	rare            map[int32][]float32
	evidence        evidence
	best            best
	weights         []float32
	units           engine.Dense
	rows            []ranking
	results         [][]sample.Rival
}

// A ranking is the candidates of one row.
type ranking struct {
	tokens           []int32
	features, scores []float32
}

// NewStepper returns a Stepper, which needs no closing.
func (h *Head) NewStepper() *Stepper {
	s := &Stepper{head: h, pool: engine.NewPool(1), rare: map[int32][]float32{}, evidence: evidence{index: make([]int32, h.model.Vocab)}}
	s.pass = pass{shape: h.shape, tier: s.pool.Tier(), multiply: func(matrix int, dst, src engine.Dense, add bool) {
		s.multiply(&h.matrices[matrix], dst, src, add)
	}}
	return s
}

// Step takes, for each text, the state from which its last token was drawn: as it came back from the ring or, if guessed, as an earlier
// Step left it. It overwrites that with its guess at the next state, and returns the likeliest next tokens, best first, with their
// log-probabilities at a temperature of 1. They last until the next call.
func (s *Stepper) Step(states []float32, texts [][]int32, guessed bool) ([][]sample.Rival, error) {
	h := s.head
	if len(texts) == 0 || len(states) != len(texts)*h.model.Width || slices.ContainsFunc(texts, h.isForeign) {
		return nil, errors.New("the drafter takes a state for each text, of the model's tokens")
	}
	if !guessed {
		if err := h.model.Ends.HeadInputs(states); err != nil {
			return nil, err
		}
		for row := range slices.Chunk(states, h.model.Width) {
			h.scales.standardise(row)
		}
	}
	return s.step(states, texts, guessed)
}

func (h *Head) isForeign(text []int32) bool {
	return len(text) == 0 || slices.ContainsFunc(text[max(len(text)-lookBack, 0):], h.model.lacks)
}

// step takes states that are standardised.
func (s *Stepper) step(states []float32, texts [][]int32, guessed bool) ([][]sample.Rival, error) {
	h, p, rows := s.head, &s.pass, len(texts)
	p.resize(rows)
	for r, text := range texts {
		if err := p.setInput(r, h.model, &h.scales, states[r*p.width:][:p.width], guessed, text[len(text)-1]); err != nil {
			return nil, err
		}
	}
	p.forward()
	copy(states, p.states.Values)
	resize(&s.queries, rows, p.width)
	resize(&s.logits, rows, len(h.shortlist))
	for r := range rows {
		h.scales.restore(s.queries.Row(r), p.states.Row(r))
	}
	s.multiply(&h.scorer, s.logits, s.queries, false)
	s.rows, s.results = xslices.Resize(s.rows, rows), xslices.Resize(s.results, rows)
	for r, text := range texts {
		row := &s.rows[r]
		if err := s.nominate(row, s.queries.Row(r), s.logits.Row(r), text, guessed); err != nil {
			return nil, err
		}
		row.scores = xslices.Resize(row.scores, len(row.tokens))
		h.ranker.rank(s.pool, row.scores, &s.units, row.features)
		s.best.reset(maxGuesses)
		s.best.offerAll(row.scores) // It leaves out any that is not a number.
		s.results[r] = s.results[r][:0]
		for _, c := range s.best.kept {
			s.results[r] = append(s.results[r], sample.Rival{ID: row.tokens[c.ID], Logprob: c.Logprob})
		}
	}
	return s.results, nil
}

func (s *Stepper) multiply(m *kernel.Matrix, dst, src engine.Dense, add bool) {
	tier := s.pool.Tier()
	if m.Format().Quantised() {
		s.blocks = xslices.Resize(s.blocks, len(src.Values)/kernel.BlockSize)
		tier.Quantise(s.blocks, src.Values)
	}
	s.head.model.Ends.Pool().Each((m.Rows()+chunkRows-1)/chunkRows, func(chunk, _ int) {
		part := m.Slice(chunk*chunkRows, chunkRows)
		tier.Multiply(&part, &kernel.Product{
			Count: src.Rows, Src: src.Values, Blocks: s.blocks, SrcStride: src.Cols, Dst: dst.Values[chunk*chunkRows:], DstStride: dst.Cols, Add: add,
		})
	})
}

// nominate chooses a row's candidates, and describes them to the ranker.
func (s *Stepper) nominate(row *ranking, query, logits []float32, text []int32, guessed bool) (err error) {
	h, e := s.head, &s.evidence
	e.gather(text, h.phrases)
	s.weights = xslices.Resize(s.weights, padded(len(logits)))
	peak, sum := s.pool.Tier().SoftmaxPeak(s.weights, copy(s.weights, logits))
	total := peak + log(sum)
	logProb := func(token int32) float32 {
		if at := h.place[token]; at >= 0 {
			return logits[at] - total
		}
		rare, failed := s.rareRow(token)
		if failed != nil {
			err = failed
		}
		return s.pool.Tier().Dot(rare, query) - total
	}

	row.tokens = row.tokens[:0]
	choose := func(token int32) {
		if c := e.of(token); !c.chosen {
			c.chosen, row.tokens = true, append(row.tokens, token)
		}
	}
	chooseBest := func(limit int, score func(i int, c *clue) (float32, bool)) {
		s.best.reset(limit)
		for i := range e.clues {
			if c := &e.clues[i]; !c.chosen {
				if value, ok := score(i, c); ok {
					s.best.offer(c.token, value)
				}
			}
		}
		for _, c := range s.best.kept {
			choose(c.ID)
		}
	}
	s.best.reset(fromNetwork)
	s.best.offerAll(logits)
	for _, c := range s.best.kept {
		choose(h.shortlist[c.ID])
	}
	chooseBest(fromText, func(i int, c *clue) (float32, bool) {
		if c.count == 0 || i >= textTokens && c.match == 0 {
			return 0, false
		}
		return logProb(c.token) + 4*float32(c.match), true
	})
	chooseBest(fromPhrases, func(_ int, c *clue) (float32, bool) { return c.blend(), c.blend() > 0 })

	var shared [featureCount]float32
	n := e.shared(shared[:], guessed, peak-total)
	row.features = xslices.Resize(row.features, len(row.tokens)*featureCount)
	for i, token := range row.tokens {
		features := row.features[i*featureCount:][:featureCount]
		e.describe(features[copy(features, shared[:n]):], e.of(token), logProb(token), peak-total, h.frequency[token], h.place[token] >= 0)
	}
	return err
}

// rareRow returns the row of the model's head for a token that is not in the shortlist.
func (s *Stepper) rareRow(token int32) ([]float32, error) {
	if row, ok := s.rare[token]; ok {
		return row, nil
	}
	if len(s.rare) == maxRareRows {
		clear(s.rare)
	}
	row := make([]float32, s.pass.width)
	s.rare[token] = row
	return row, s.head.model.Ends.HeadRows([]int32{token}, row)
}
