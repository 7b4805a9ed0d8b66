package speculate

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var (
	near = Costs{Compute: 20 * time.Millisecond, Travel: 200 * time.Microsecond}
	far  = Costs{Compute: 20 * time.Millisecond, Travel: 75 * time.Millisecond}
)

// trip plays an answer through a ring that keeps order, under a clock of its own.
type trip struct {
	costs           Costs
	truth           []int32
	prompt          int
	draftRight      float64 // 0 for no model
	random          *rand.Rand
	now             time.Duration
	read, drafts    int
	mostInFlight    int
	sent, right, ms int
}

func (r *trip) TokenTime() time.Duration { return 7 * time.Millisecond }
func (r *trip) Unread(text []int32) int  { return len(text) - min(r.read, len(text)-1) }

func (r *trip) Read(text []int32) bool {
	r.read, r.now = min(r.read+32, len(text)), r.now+30*time.Millisecond
	return true
}

func (r *trip) Next(text []int32) (int32, float64, bool) {
	r.read, r.now, r.drafts = len(text), r.now+r.TokenTime(), r.drafts+1
	if r.random.Float64() < r.draftRight {
		return r.truth[len(text)], 0.5, true
	}
	return -1, 0.5, true
}

func (r *trip) run(t *testing.T, frameTokens int) {
	t.Helper()
	type frame struct {
		position int
		tokens   []int32
		back     time.Duration
	}
	var model Model
	if r.draftRight > 0 {
		model = r
	}
	g, cache := New(r.truth[:r.prompt], len(r.truth)-1, frameTokens, model), slices.Clone(r.truth[:r.prompt])
	flying := []frame{{r.prompt - 1, r.truth[r.prompt-1 : r.prompt], r.costs.Compute + r.costs.Travel}}
	for len(g.Known()) < len(r.truth) {
		position, tokens := g.Next(r.costs, func() bool { return len(flying) >= 8 || len(flying) > 0 && flying[0].back <= r.now })
		if len(tokens) > 0 {
			if position > len(cache) || len(tokens) > frameTokens || position+len(tokens) >= len(r.truth) {
				t.Fatalf("%d tokens at %d, after %d", len(tokens), position, len(cache))
			}
			cache = append(cache[:position], tokens...)
			compute := time.Duration(float64(r.costs.Compute) * (1 + rowShare*float64(len(tokens)-1)))
			flying = append(flying, frame{position, slices.Clone(tokens), r.now + compute + r.costs.Travel})
			r.now, r.mostInFlight = r.now+compute/3, max(r.mostInFlight, len(flying))
			continue
		}
		landed := flying[0]
		flying, r.now = flying[1:], max(r.now, landed.back)
		for i := range landed.tokens {
			next := landed.position + i + 1
			if next != len(g.Known()) || !slices.Equal(cache[:next], r.truth[:next]) {
				t.Fatalf("token %d was drawn from the state of a wrong text", next)
			}
			if !g.Confirm(r.truth[next]) {
				flying = nil
				break
			}
		}
	}
	if !slices.Equal(g.Known(), r.truth) || g.Right > g.Sent {
		t.Fatalf("%d of %d were right, and the text is %v", g.Right, g.Sent, g.Known())
	}
	r.sent, r.right, r.ms = g.Sent, g.Right, int(r.now.Milliseconds())
}

func noise(random *rand.Rand, n int, vocab int32) []int32 {
	text := make([]int32, n)
	for i := range text {
		text[i] = random.Int32N(vocab)
	}
	return text
}

// speedUp plays a trip with and without guesses.
func speedUp(t *testing.T, r *trip) float64 {
	t.Helper()
	plain := trip{costs: r.costs, truth: r.truth, prompt: r.prompt}
	if plain.run(t, 1); plain.sent > 0 {
		t.Errorf("%d guesses in frames of one", plain.sent)
	}
	r.random = rand.New(rand.NewPCG(3, 4))
	r.run(t, 16)
	return float64(plain.ms) / float64(r.ms)
}

func TestEveryTokenIsDrawnFromTheStateOfTheTrueText(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		text := noise(random, 1+random.IntN(40), 2+random.Int32N(50))
		r := trip{costs: []Costs{near, far}[seed%2], prompt: len(text), random: random, draftRight: max(random.Float64()*2-1, 0)}
		for range 1 + random.IntN(8) {
			text = slices.Concat(text, text[random.IntN(len(text)):], noise(random, random.IntN(3), 50))
		}
		r.truth = text
		r.run(t, 1+random.IntN(16))
	}
}

func TestAQuotationGoesRoundInSeveralFramesAtOnce(t *testing.T) {
	text := noise(rand.New(rand.NewPCG(1, 2)), 300, 200)
	r := trip{costs: far, truth: slices.Concat(text, text[50:250]), prompt: 300}
	if gain := speedUp(t, &r); gain < 8 || r.mostInFlight < 3 || r.right < 190 {
		t.Errorf("%.1f times as fast, with %d frames in flight and %d guesses right", gain, r.mostInFlight, r.right)
	}
}

func TestADraftModelPaysAcrossADistance(t *testing.T) {
	r := trip{costs: far, truth: noise(rand.New(rand.NewPCG(1, 2)), 600, 50_000), prompt: 200, draftRight: 0.7}
	if gain := speedUp(t, &r); gain < 2 || r.mostInFlight < 2 {
		t.Errorf("%.1f times as fast, with %d frames in flight", gain, r.mostInFlight)
	}
}

func TestGuessingBacksOffWhenItDoesNotPay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	busy := near
	busy.Sessions = 16
	for name, r := range map[string]trip{
		"matches that mislead":      {costs: near, truth: noise(random, 1200, 12)},
		"a poor model":              {costs: near, truth: noise(random, 1200, 50_000), draftRight: 0.05},
		"a good one in a busy ring": {costs: busy, truth: noise(random, 1200, 50_000), draftRight: 0.7},
	} {
		r.prompt = 200
		if gain := speedUp(t, &r); gain < 0.95 || r.sent > 250 || r.drafts > 100 {
			t.Errorf("%s: %.2f times as fast, with %d guesses sent and %d drafted in 1,000 tokens", name, gain, r.sent, r.drafts)
		}
	}
}
