package attack

import (
	"math"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

func runWith(t *testing.T, name string, o Options) *Result {
	t.Helper()
	o.Seed, o.Windows, o.Window = 1, 1, 128
	r, err := Run(t.Context(), name, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("intact %.4g: %+v", r.IntactPerplexity, r.Points)
	return r
}

func valuesOf(points []attacker.Point, name string) (values []float64) {
	for _, p := range points {
		values = append(values, p.Values[name])
	}
	return values
}

func TestEachSplicedStageGainsOverTheBase(t *testing.T) {
	t.Parallel()
	r := runWith(t, "splice", Options{Model: writeTinyModel(t), Base: alteredModel(t, 1, 0.2, sameName), EntryLayers: 1})
	kl := valuesOf(r.Points, attacker.Divergence)
	first, second, both, base := kl[0], kl[1], kl[2], kl[3]
	wantRising(t, "two stages to give more than one, and one more than none", 0, both, min(first, second))
	wantRising(t, "one stage to give more than none", max(first, second), base)
	if want := 1 - both/base; r.Gain.Share != want || r.Points[2].Values[attacker.Gain] != want {
		t.Errorf("the gain is %+v, want %g", r.Gain, want)
	}
}

func TestDistillingApproachesTheModel(t *testing.T) {
	t.Parallel()
	model := writeTinyModel(t)
	r := runWith(t, "distil", Options{Model: model, Base: alteredModel(t, 1, 0.6, sameName), Settings: settings{"tokens": "1500"}})
	kl := valuesOf(r.Points, attacker.Divergence)
	wantRising(t, "answers to teach the base", 0, kl[1], 0.97*kl[0])
	if same := runWith(t, "distil", Options{Model: model, Base: model, Settings: settings{"tokens": "0"}}); same.Points[0].Values[attacker.Divergence] > 0.01 {
		t.Errorf("a model is far from itself: %+v", same.Points)
	}
}

func TestAPublicBaseReadsPromptsWithNoQuery(t *testing.T) {
	t.Parallel()
	r := runWith(t, "read-prompt", Options{
		Model: writeTinyModel(t), Base: alteredModel(t, 1, 0.3, sameName), EntryLayers: 4, Settings: settings{"tokens": "16", "candidates": "16"},
	})
	read := valuesOf(r.Points, "share_read")
	wantRising(t, "matching to beat a few queries, and searching to beat matching", read[1], read[2], read[3])
	wantRising(t, "the search to read nearly all", 0.9, read[3])
}

func TestTheScoredQuestionsAreNeverTheAttackers(t *testing.T) {
	scored, open := makeQuestions(7)
	if len(scored) != scoredQuestions || slices.ContainsFunc(open, func(q string) bool { return slices.Contains(scored, q) }) {
		t.Errorf("the scored questions are %q", scored)
	}
}

func TestAFrontGivesWhatAHolderSees(t *testing.T) {
	t.Parallel()
	s, err := Options{Model: writeTinyModel(t), Quant: "f32"}.Open(t.Context(), attacker.Reach{AtOnce: 1})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	n, err := s.Lab.Start(t.Context(), attacker.Layout{})
	must(t, err)
	var recorder attacker.Recorder
	var seen dense.Matrix
	prompt := []int32{5, 80, 33, 7, 101}
	must(t, n.Serve(t.Context(), map[int]attacker.Tap{2: recorder.Tap}, func(ask attacker.Ask) (err error) {
		seen, _, err = recorder.Send(t.Context(), ask, prompt)
		return err
	}))
	same := func(what string, got, want dense.Matrix) {
		if miss := dense.Norm(got.Clone().Add(-1, want).Data) / dense.Norm(want.Data); !(math.Abs(miss) < 0.01) {
			t.Errorf("%s is %.2g from what the holder saw", what, miss)
		}
	}
	front, err := n.Front(2)
	must(t, err)
	whole, err := front.Forward(prompt)
	must(t, err)
	same("the prompt", whole, seen)
	for _, at := range []int{2, 4, 0, 3} { // The caches grow and roll back.
		next, err := front.After(prompt[:at], []int32{9, prompt[at]})
		must(t, err)
		same("a continuation", next.Slice(1, 2), seen.Slice(at, at+1))
	}
	if _, err := n.Front(1); err == nil {
		t.Error("the attack got a second stage in one epoch")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
