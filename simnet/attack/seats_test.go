package attack

import (
	"math"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/methods"
)

// wantOnlyTheControlsWeights checks the cases of every seat in turn, no shares, and two seats at once.
func wantOnlyTheControlsWeights(t *testing.T, r *Result) {
	t.Helper()
	if like := valuesOf(r.Points, "resemblance"); math.Abs(like[0]) > 0.03 || math.Abs(like[1]) > 0.03 || like[2] < 0.999 {
		t.Errorf("the guesses resemble the weights by %.3g", like[:3])
	}
}

func TestKnownPromptsFromEverySeatGiveNothing(t *testing.T) {
	t.Parallel()
	r := runWith(t, "known-prompt", Options{Model: writeTinyModel(t), Blind: "all"})
	wantOnlyTheControlsWeights(t, r)
	wantRuined(t, "every seat in turn", r.AttackedPerplexity, r.IntactPerplexity)
	wantRecovered(t, "two seats at once", r.Points[2].Perplexity, r.IntactPerplexity)
	if opened := valuesOf(r.Points, "share_of_states_opened"); opened[0] != 0 || opened[2] != 1 {
		t.Errorf("the masks cancel for %v of the states", opened)
	}
}

func TestLeapfrogOverSeatsWinsOnlyIfRefreshIsSkipped(t *testing.T) {
	t.Parallel()
	for _, skip := range []bool{false, true} {
		t.Run(map[bool]string{false: "refreshed", true: "skipped"}[skip], func(t *testing.T) {
			t.Parallel()
			r := runWith(t, "leapfrog", Options{Model: writeTinyModel(t), Blind: "all", SkipRefresh: skip})
			if skip {
				wantRecovered(t, "a skipped refresh", r.AttackedPerplexity, r.IntactPerplexity)
				return
			}
			wantOnlyTheControlsWeights(t, r)
			wantRuined(t, "every seat in turn", r.AttackedPerplexity, r.IntactPerplexity)
		})
	}
}

func TestAnAncestorAddsNothingToSharesOfDifferentEpochs(t *testing.T) {
	t.Parallel()
	// The entry has a layer of its own, and an ordinary stage follows.
	r := runWith(t, "ancestor", Options{Model: writeTinyModel(t), Base: alteredModel(t, 1, 0.2, sameName), Blind: "1-4", Stages: 2})
	wantOnlyTheControlsWeights(t, r)
	if kl := valuesOf(r.Points, attacker.Divergence); kl[0] != kl[1] || kl[2] > 0.9*kl[1] || r.Gain.Share > 0.02 {
		t.Errorf("the divergences are %.3g, and the gain is %+v", kl, r.Gain)
	}
	if !strings.Contains(r.Finding, "ordinary stages") {
		t.Errorf("the finding leaves out the stage that was not attacked: %s", r.Finding)
	}
}

func TestOnlyTwoSeatsAtOnceReadText(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"read-prompt", "gradients"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := runWith(t, name, Options{Model: writeTinyModel(t), Base: alteredModel(t, 1, 0.05, sameName), Blind: "all"})
			read := valuesOf(r.Points, "share_read") // Every seat and two seats each have two readers.
			if max(read[0], read[1], read[2]) > 0.15 || read[3] < 0.5 || read[4] < 0.98 {
				t.Errorf("the shares read are %.2f", read)
			}
			if turns := valuesOf(r.Points, "share_of_turns_told"); name == "gradients" && (turns[0] != turns[2] || turns[4] != 1) {
				t.Errorf("the shares of turns told are %.2f", turns)
			}
		})
	}
}

func TestAnAttackOnSeatsGetsNothingBeyondItsReach(t *testing.T) {
	s, err := Options{Model: writeTinyModel(t), Blind: "all"}.Open(t.Context(), attacker.Reach{Entry: true, AtOnce: attacker.AllStages})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	n, err := s.Lab.Start(t.Context(), attacker.Layout{})
	must(t, err)
	_, errPair := n.HoldSeats(t.Context(), attacker.Watch{}, []int{1, 2})
	_, errSeat := n.HoldSeats(t.Context(), attacker.Watch{}, []int{4})
	_, errShards := n.Shards()
	_, errSteal := n.Steal(0)
	if errPair == nil || errSeat == nil || errShards == nil || errSteal == nil {
		t.Errorf("the refusals are %v", []error{errPair, errSeat, errShards, errSteal})
	}
}

func TestEveryAttackWorksOnSeatsOrSaysWhyNot(t *testing.T) {
	for _, a := range methods.All() {
		if _, err := setUp(a, Options{Blind: "all"}); a.OnSeats == nil && a.Name != methods.Yardstick && (err == nil || !strings.Contains(err.Error(), "does not apply")) {
			t.Errorf("%s has no attack on seats, and says %v", a.Name, err)
		}
	}
	if info := Describe(attacker.Method{Name: "seats-only"}); len(info.Settings) > 0 {
		t.Errorf("an attack with no Setup has %v", info.Settings)
	}
	for want, o := range map[string]Options{
		"needs --blind": {SkipRefresh: true, Blind: "None"},
		"--window sets": {Blind: "all", Settings: settings{"tokens": "5"}},
	} {
		if _, err := Run(t.Context(), "read-prompt", o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
