package sample

import (
	"math"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

type onlyOdd struct{}

func (onlyOdd) Allows(id int32) bool { return id%2 == 1 }

func (onlyOdd) Mask(logits []float32) error {
	for id := 0; id < len(logits); id += 2 {
		logits[id] = float32(math.Inf(-1))
	}
	return nil
}

func TestAFilterKeepsTheDistributionOfItsTokens(t *testing.T) {
	const draws = 20_000
	logits := randomLogits(3, 30)
	masked := slices.Clone(logits)
	_ = onlyOdd{}.Mask(masked)
	for _, p := range []Params{{Temperature: 2}, {Temperature: 2, TopK: 4}, {Temperature: 3, TopP: 0.7}, {Temperature: 1e30}, {Temperature: 1e300}} {
		sampler, counts := New(p), make([]float64, len(logits))
		for position := range draws {
			id, err := sampler.PickAmong(slices.Clone(logits), position, onlyOdd{})
			if err != nil {
				t.Fatal(err)
			}
			counts[id]++
		}
		for id, want := range probabilities(p, masked) {
			if math.Abs(counts[id]-want*draws) > 5*math.Sqrt(want*draws) {
				t.Errorf("%+v: token %d came %v times, want %.0f", p, id, counts[id], want*draws)
			}
		}
	}
	if _, err := New(Params{}).PickAmong([]float32{1}, 0, onlyOdd{}); err == nil {
		t.Error("a token was picked although none is allowed")
	}
}

func TestRepetitionCountsEachTokenOfItsWindowOnce(t *testing.T) {
	logits := []float32{4, 4, -1, 4}
	if (model.Penalties{Repetition: 2, Window: 3}).Apply(logits, []int32{0, 1, 2, 1}, nil); !slices.Equal(logits, []float32{4, 2, -2, 4}) {
		t.Errorf("got %v", logits)
	}
	for _, bad := range []model.Penalties{{Repetition: -1}, {Repetition: 1e-40}, {Repetition: 1e40}, {Window: -1}, {Presence: 3}} {
		if bad.Validate() == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
}

func TestMinPIsMeasuredFromTheLikeliestAllowedToken(t *testing.T) {
	sampler := New(Params{Temperature: 1, MinP: 0.5})
	seen := map[int32]bool{}
	for position := range 200 {
		id, err := sampler.PickAmong([]float32{9, 1, 0.9, -1}, position, allBut(0))
		if seen[id] = true; err != nil {
			t.Fatal(err)
		}
	}
	if len(seen) != 2 || !seen[1] || !seen[2] {
		t.Errorf("drew %v", seen)
	}
}

type allBut int32

func (f allBut) Allows(id int32) bool { return id != int32(f) }

func (f allBut) Mask(logits []float32) error {
	logits[f] = float32(math.Inf(-1))
	return nil
}

func TestPenaltiesAndOdds(t *testing.T) {
	logits := []float32{1, 1, 1}
	if (model.Penalties{Presence: 0.5, Frequency: 0.25}).Apply(logits, nil, map[int32]int{0: 1, 2: 4}); !slices.Equal(logits, []float32{0.25, 1, -0.5}) {
		t.Errorf("the penalised logits are %v", logits)
	}
	shares := []float64{0.1, 0.4, 0.2, 0.3}
	logits = nil
	for _, share := range shares {
		logits = append(logits, float32(math.Log(share)+50))
	}
	odds := New(Params{}).Odds(logits, 0, 2)
	if len(odds.Top) != 2 || odds.Top[0].ID != 1 || odds.Top[1].ID != 3 {
		t.Fatalf("the likeliest are %v", odds.Top)
	}
	for _, rival := range append(odds.Top, Rival{0, odds.Logprob}) {
		if got := math.Exp(float64(rival.Logprob)); math.Abs(got-shares[rival.ID]) > 1e-5 {
			t.Errorf("token %d has probability %v", rival.ID, got)
		}
	}
}

func TestADamagedModelOffersNoGuesses(t *testing.T) {
	if got := New(Params{}).AppendLikeliest(nil, slices.Repeat([]float32{float32(math.NaN())}, 40), 10); len(got) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestMinPOfOneKeepsTheLikeliest(t *testing.T) {
	if id := pick(t, New(Params{Temperature: 0.7, MinP: 1}), []float32{1, 2, 7.3, 6.9}, 0); id != 2 {
		t.Errorf("it picked %d", id)
	}
}
