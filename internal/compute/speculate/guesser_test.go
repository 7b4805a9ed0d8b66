package speculate

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/compute/tree"
)

var (
	near = Route{Costs: Costs{Compute: 20 * time.Millisecond, Travel: 200 * time.Microsecond}, Branches: true, Limit: math.MaxInt}
	far  = Route{Costs: Costs{Compute: 20 * time.Millisecond, Travel: 75 * time.Millisecond}, Branches: true, Limit: math.MaxInt}
)

// trip plays an answer through a ring that keeps order, under a clock of its own. A state is a row's position, or -1 after a wrong token.
type trip struct {
	route  Route
	truth  []int32
	prompt int
	// headSkill and modelSkill are how often a drafter's favourite is right, and 0 for none.
	headSkill, modelSkill float64
	// perRow is what a thin link takes for each row, and mishaps is how often a route is lost or a drafter fails.
	perRow  time.Duration
	mishaps float64
	random  *rand.Rand

	now, linkFree time.Duration
	read, drafts  int
	mostInFlight  int
	sent, right   int
}

// candidates has the true token first as often as skill says, and half as often at each later rank. They always claim the same.
func (r *trip) candidates(texts [][]int32, skill float64) (lists [][]sample.Rival, err error) {
	if r.drafts++; r.random.Float64() < r.mishaps {
		return nil, errors.New("the drafter failed")
	}
	for _, text := range texts {
		var list []sample.Rival
		draw, share, claim := r.random.Float64(), skill, 0.5
		for rank := range 4 {
			list = append(list, sample.Rival{ID: int32(-1 - rank), Logprob: float32(math.Log(claim))})
			if draw -= share; draw < 0 && slices.Equal(text, r.truth[:len(text)]) {
				list[rank].ID, draw = r.truth[len(text)], 9
			}
			if share, claim = share/2, claim/2.5; rank == 0 {
				share = skill * (1 - skill) / 2
			}
		}
		lists = append(lists, list)
	}
	return lists, nil
}

func (r *trip) Step(_ []float32, texts [][]int32, _ bool) ([][]sample.Rival, error) {
	r.now += time.Millisecond
	return r.candidates(texts, r.headSkill)
}

func (r *trip) Draft(known int, texts [][]int32) ([][]sample.Rival, error) {
	r.read, r.now = known, r.now+r.TokenTime()
	return r.candidates(texts[:1+r.random.IntN(len(texts))], r.modelSkill)
}

func (r *trip) TokenTime() time.Duration { return 7 * time.Millisecond }
func (r *trip) Unread(known []int32) int { return len(known) - r.read }

func (r *trip) Read(known []int32) error {
	r.read, r.now = min(r.read+16, len(known)), r.now+15*time.Millisecond
	return nil
}

type flying struct {
	states []float32
	back   time.Duration
}

// compute gives a frame's states as a stage would, from nothing but the frames.
func (r *trip) compute(t *testing.T, shape *tree.Shape, isTrue *[tree.Slots]bool, f tree.Frame) (states []float32) {
	rows, err := shape.Grow(f.Position, len(f.Tokens), f.Growth)
	known := len(f.Tokens) - len(f.Slots)
	if err != nil || !slices.Equal(f.Tokens[:known], r.truth[f.Position:][:known]) || slices.ContainsFunc(f.Grafts, func(slot uint8) bool { return !isTrue[slot] }) {
		t.Fatalf("%+v spoils the trunk (%v)", f, err)
	}
	for i := range known {
		states = append(states, float32(f.Position+i))
	}
	for i, slot := range f.Slots {
		row, parent := rows[known+i], f.Parents[i]
		if row.Position >= min(len(r.truth)-1, r.route.Limit) || row.Turn > 0 && !r.route.Branches {
			t.Fatalf("%+v is not allowed", row)
		}
		isTrue[slot] = (parent == tree.Trunk || isTrue[parent]) && f.Tokens[known+i] == r.truth[row.Position]
		if states = append(states, -1); isTrue[slot] {
			states[known+i] = float32(row.Position)
		}
	}
	return states
}

func (r *trip) run(t *testing.T, frameTokens int) {
	t.Helper()
	answer := Answer{Prompt: r.truth[:r.prompt], Limit: len(r.truth) - 1, FrameTokens: frameTokens, Now: func() time.Time { return time.Unix(0, 0).Add(r.now) }}
	if r.headSkill > 0 {
		answer.Head = r
	}
	if r.modelSkill > 0 {
		answer.Model = r
	}
	g := New(answer)
	var shape tree.Shape
	var isTrue [tree.Slots]bool
	var flights []flying
	restart := func() {
		shape, flights = tree.Shape{}, nil
		_, _ = shape.Grow(0, len(g.Known()), tree.Growth{})
		g.Restart([]float32{float32(len(g.Known()) - 1)})
	}
	for restart(); len(g.Known()) < len(r.truth); {
		if states, likely := g.States(3); len(states) > 0 {
			for i := 0; len(g.Known()) < len(r.truth); i++ {
				next := len(g.Known())
				if states[i] != float32(next-1) {
					t.Fatalf("token %d was drawn from state %v", next, states[i])
				}
				if g.Confirm(r.truth[next]); i == len(likely) || likely[i] != r.truth[next] {
					break
				}
			}
			continue
		}
		route := r.route
		route.Full = len(flights) >= 7
		if f := g.Next(route, func() bool { return len(flights) > 0 && flights[0].back <= r.now }); len(f.Tokens) > frameTokens {
			t.Fatalf("a frame has %d tokens", len(f.Tokens))
		} else if len(f.Tokens) > 0 {
			compute := time.Duration(route.frame(len(f.Tokens)) * float64(time.Second))
			r.linkFree = max(r.linkFree, r.now) + r.perRow*time.Duration(len(f.Tokens))
			flights = append(flights, flying{r.compute(t, &shape, &isTrue, f), r.linkFree + compute + route.Travel})
			r.now, r.mostInFlight = r.now+compute/3, max(r.mostInFlight, len(flights))
		} else if r.random.Float64() < r.mishaps {
			restart()
		} else {
			r.now = max(r.now, flights[0].back)
			g.Arrived(flights[0].states)
			flights = flights[1:]
		}
	}
	if !slices.Equal(g.Known(), r.truth) || g.Right > g.Sent {
		t.Fatalf("%d of %d were right, and the text is %v", g.Right, g.Sent, g.Known())
	}
	r.sent, r.right = g.Sent, g.Right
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
	r.random = rand.New(rand.NewPCG(3, 4))
	plain := *r
	if plain.run(t, 1); plain.sent > 0 || plain.drafts > 0 {
		t.Errorf("%d guesses in frames of one", plain.sent)
	}
	r.run(t, 16)
	gain := float64(plain.now) / float64(r.now)
	t.Logf("%.2f times as fast, with %d frames in flight, %d drafts, and %d of %d guesses right", gain, r.mostInFlight, r.drafts, r.right, r.sent)
	return gain
}

func TestEveryTokenIsDrawnFromTheStateOfTheTrueText(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		text := noise(random, 1+random.IntN(40), 2+random.Int32N(50))
		skill := func() float64 { return max(random.Float64()*2-1, 0) }
		r := trip{route: []Route{near, far}[seed%2], prompt: len(text), random: random, headSkill: skill(), modelSkill: skill(), mishaps: skill() / 20}
		for range 1 + random.IntN(8) {
			text = slices.Concat(text, text[random.IntN(len(text)):], noise(random, random.IntN(3), 50))
		}
		r.truth, r.route.Branches, r.route.Limit = text, seed%3 > 0, random.IntN(3*len(text))
		r.run(t, 1+random.IntN(16))
	}
}

func TestAQuotationGoesRoundInSeveralFramesAtOnce(t *testing.T) {
	text := noise(rand.New(rand.NewPCG(1, 2)), 300, 200)
	r := trip{route: far, truth: slices.Concat(text, text[50:250]), prompt: 300}
	if gain := speedUp(t, &r); gain < 8 || r.mostInFlight < 2 || r.right < 180 {
		t.Fail()
	}
}

func TestTreesBeatChainsAcrossADistance(t *testing.T) {
	chain := far
	chain.Branches = false
	truth := noise(rand.New(rand.NewPCG(1, 2)), 1000, 50_000)
	for _, r := range []trip{{headSkill: 0.5}, {modelSkill: 0.7}, {headSkill: 0.5, modelSkill: 0.7}} {
		r.truth, r.prompt = truth, 50
		inChains := r
		r.route, inChains.route = far, chain
		if trees, chains := speedUp(t, &r), speedUp(t, &inChains); chains < 1.6 || trees < 1.05*chains {
			t.Errorf("a head of skill %v and a model of %v gain %.2f in trees, and %.2f in chains", r.headSkill, r.modelSkill, trees, chains)
		}
	}
}

func TestGuessingBacksOffWhenItDoesNotPay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	busy := near
	busy.Sessions = 16
	for name, r := range map[string]trip{
		"matches that mislead":     {route: near, truth: noise(random, 1200, 12)},
		"a poor head":              {route: near, truth: noise(random, 1200, 50_000), headSkill: 0.02},
		"a poor model":             {route: near, truth: noise(random, 1200, 50_000), modelSkill: 0.02},
		"good ones in a busy ring": {route: busy, truth: noise(random, 1200, 50_000), headSkill: 0.5, modelSkill: 0.7},
		"a thin link":              {route: far, truth: noise(random, 1200, 50_000), headSkill: 0.3, perRow: 60 * time.Millisecond},
	} {
		r.prompt = 200
		if gain := speedUp(t, &r); gain < 0.95 {
			t.Errorf("%s: %.2f times as fast", name, gain)
		}
	}
}
