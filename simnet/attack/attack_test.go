package attack

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // The attacks on seats mostly wait for refreshes.
	os.Exit(m.Run())
}

func writeTinyModel(t *testing.T) string {
	dir := t.TempDir()
	if err := testmodel.Write(dir, 1); err != nil {
		t.Fatal(err)
	}
	return dir
}

// alteredModel writes the tiny model with each weight replaced by keep * its own + mix * another's.
func alteredModel(t *testing.T, keep, mix float32, other func(name string) string) string {
	dir, tensors, donors := writeTinyModel(t), testmodel.Tensors(1), map[string][]float32{}
	for _, donor := range testmodel.Tensors(2) {
		donors[donor.Name] = donor.Values
	}
	for _, tensor := range tensors {
		for i, v := range donors[other(tensor.Name)] {
			if len(tensor.Shape) == 2 {
				tensor.Values[i] = keep*tensor.Values[i] + mix*v
			}
		}
	}
	if err := testmodel.WriteSafetensors(filepath.Join(dir, "model.safetensors"), tensors); err != nil {
		t.Fatal(err)
	}
	return dir
}

func sameName(name string) string { return name }

func runAttack(t *testing.T, name, model string, s settings) *Result {
	t.Helper()
	r, err := Run(t.Context(), name, Options{Model: model, Seed: 1, Windows: 1, Settings: s})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("intact %.4g: %+v", r.IntactPerplexity, r.Points)
	return r
}

func wantRecovered(t *testing.T, what string, perplexity, intact float64) {
	t.Helper()
	if !(math.Abs(perplexity/intact-1) < 0.05) {
		t.Errorf("%s gives %.4g, want the intact %.4g", what, perplexity, intact)
	}
}

func wantRuined(t *testing.T, what string, perplexity, intact float64) {
	t.Helper()
	if !(perplexity > 4*intact) {
		t.Errorf("%s gives %.4g, want far above the intact %.4g", what, perplexity, intact)
	}
}

func TestStitchingFailsOnlyAcrossEpochs(t *testing.T) {
	t.Parallel()
	r := runAttack(t, "stitch", writeTinyModel(t), nil)
	wantRuined(t, "stitching across epochs", r.AttackedPerplexity, r.IntactPerplexity)
	wantRecovered(t, "one epoch", r.Points[1].Perplexity, r.IntactPerplexity)
	wantRecovered(t, "rotation off", r.Points[2].Perplexity, r.IntactPerplexity)
}

func TestStitchingTheRealModel(t *testing.T) {
	t.Parallel()
	if os.Getenv("GIMBAL_TEST_REAL") != "1" {
		t.Skip("set GIMBAL_TEST_REAL=1 to run the real model")
	}
	reference, err := testmodel.LoadReal()
	if err != nil {
		t.Fatal(err)
	}
	text := filepath.Join(t.TempDir(), "passage.txt")
	if err := os.WriteFile(text, []byte(strings.Repeat(reference.Passage.Text+"\n", 2)), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := Run(t.Context(), "stitch", Options{Model: reference.Model, Text: text, Windows: 1, Quant: "f32", Base: NoBase})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("transformers %.6g, intact %.6g: %+v", reference.Passage.Perplexity, r.IntactPerplexity, r.Points)
	if r.AttackedPerplexity < 10_000 {
		t.Errorf("ports from different epochs give a perplexity of %g, want above 10,000", r.AttackedPerplexity)
	}
	for _, control := range r.Points[1:] {
		if math.Abs(control.Perplexity-reference.Passage.Perplexity) > 0.01 {
			t.Errorf("%s gives %g, and transformers %g", control.Label, control.Perplexity, reference.Passage.Perplexity)
		}
	}
}

func TestLeapfrogSucceeds(t *testing.T) {
	t.Parallel()
	r, err := Run(t.Context(), "leapfrog", Options{Model: writeTinyModel(t), Windows: 1, Stages: 4, EntryLayers: 3})
	if err != nil {
		t.Fatal(err)
	}
	wantRecovered(t, "leapfrog", r.AttackedPerplexity, r.IntactPerplexity)
}

func TestKnownPromptsNeedAboutAWidthOfTokensAndOutlastNoise(t *testing.T) {
	t.Parallel()
	r := runAttack(t, "known-prompt", writeTinyModel(t), settings{"tokens": "8, 128", "noisy-tokens": "1024"})
	few, enough, noisy, honest := r.Points[0], r.Points[1], r.Points[2], r.Points[3]
	wantRuined(t, "8 known tokens", few.Perplexity, r.IntactPerplexity)
	wantRecovered(t, "128 known tokens", enough.Perplexity, r.IntactPerplexity)
	if noisy.Perplexity > honest.Perplexity || noisy.Values["agreement"] < 0.98 {
		t.Errorf("against noise the attacker got %+v, and honest clients %+v", noisy, honest)
	}
}

func TestKnownPromptsOutlastNoiseInAChain(t *testing.T) {
	t.Parallel()
	r := runAttack(t, "known-prompt", writeTinyModel(t), settings{"chain": "true", "tokens": "128", "noisy-tokens": "512"})
	wantRecovered(t, "a chain", r.Points[0].Perplexity, r.IntactPerplexity)
	wantRising(t, "the attacker to do better than honest clients", r.Points[1].Perplexity, 1.2*r.IntactPerplexity, r.Points[2].Perplexity)
}

func TestOnlyATrueAncestorGivesTheBridges(t *testing.T) {
	t.Parallel()
	model := writeTinyModel(t)
	related := runWith(t, "ancestor", Options{Model: model, Base: alteredModel(t, 1, 0.05, sameName)})
	wantRecovered(t, "a true ancestor", related.AttackedPerplexity, related.IntactPerplexity)
	unrelated := runWith(t, "ancestor", Options{Model: model, Base: alteredModel(t, 0, 1, sameName)})
	wantRuined(t, "an unrelated model", unrelated.AttackedPerplexity, unrelated.IntactPerplexity)
}

func TestStatisticsFindBridgesOnlyBetweenLayersThatResembleEachOther(t *testing.T) {
	t.Parallel()
	firstLayer := func(name string) string { return regexp.MustCompile(`layers\.\d+`).ReplaceAllString(name, "layers.0") }
	alike := runAttack(t, "statistics", alteredModel(t, 0.45, 0.9, firstLayer), nil)
	if agreement := alike.Points[0].Values["agreement"]; agreement < 0.5 {
		t.Errorf("with similar layers, agreement is %.2f", agreement)
	}
	independent := runAttack(t, "statistics", writeTinyModel(t), nil)
	if agreement := independent.Points[0].Values["agreement"]; math.Abs(agreement) > 0.1 {
		t.Errorf("with independent layers, agreement is %.2f, so the attack has more than the weights", agreement)
	}
}

func TestAHolderReadsPrompts(t *testing.T) {
	t.Parallel()
	r := runAttack(t, "read-prompt", writeTinyModel(t), settings{"tokens": "1024"})
	if guessed, read := r.Points[0].Values["share_read"], r.Points[1].Values["share_read"]; guessed > 0.2 || read < 0.8 {
		t.Errorf("guessing got %.2f of the tokens, and reading %.2f", guessed, read)
	}
	wantRising(t, "the states to say more than frequencies do", 1, r.AttackedPerplexity, r.Points[0].Perplexity/4)
}

func TestHoldersReadATunersTextAndSolveForTheBridges(t *testing.T) {
	t.Parallel()
	r := runWith(t, "gradients", Options{Model: writeTinyModel(t), Base: alteredModel(t, 1, 0.05, sameName), Settings: settings{"tokens": "256", "prompts": "96"}})
	last := map[string]attacker.Point{}
	for _, p := range r.Points {
		last[p.Series] = p
	}
	share := func(series, of string) float64 { return last[series].Values["share_"+of] }
	wantRising(t, "states to say more than frequencies do", share("by frequency alone", "read"), 0.2, 0.4, share("stage 1, states", "read"))
	if states, both := share("stage 2, states", "of_turns_told"), share("stage 2, states and gradients", "of_turns_told"); states > 0.9 || both != 1 {
		t.Errorf("states tell %.2f of the turns, and gradients %.2f", states, both)
	}
	for _, source := range []string{"probes", "a public ancestor"} {
		wantRising(t, "the head from "+source+" to read more than states do",
			share("stage 2, states", "of_answers_read"), 0.97, share("stage 2, states and gradients, and "+source, "of_answers_read"))
	}
	wantRising(t, "repeated examples, and only those, to give the bridges",
		last["no example repeats"].Values["agreement"], 0.4, 0.98, last["bridges from states and gradients"].Values["agreement"])
	wantRuined(t, "a run without repeats", last["no example repeats"].Perplexity, r.IntactPerplexity)
	wantRecovered(t, "a run with repeats", r.AttackedPerplexity, r.IntactPerplexity)
}

func TestSybilsGetWhatCustodyAllows(t *testing.T) {
	t.Parallel()
	const trials = 150
	r := runAttack(t, "sybil", writeTinyModel(t), settings{"share": "0.1", "replicas": "2", "steps": "6", "trials": fmt.Sprint(trials), "organiser": "false"})
	oneStage := 1 - math.Pow(0.9, 2*6)
	want := map[string][2]float64{
		"invited, false names work, entry unshielded":             {oneStage * oneStage * oneStage, oneStage * oneStage},
		"invited, false names work, entry shielded":               {0, oneStage * oneStage},
		"invited, names checked, entry unshielded":                {0, 0},
		"open, entry unshielded":                                  {oneStage, 1},
		"open, entry shielded":                                    {0, 1},
		"last stage attested, false names work, entry unshielded": {0, 0},
	}
	wantRecovered(t, "holding every stage", r.AttackedPerplexity, r.IntactPerplexity)
	if len(r.Points) != len(want)+2 {
		t.Fatalf("got %d points", len(r.Points))
	}
	for _, p := range r.Points[1 : len(want)+1] {
		for i, goal := range []string{"every_stage", "every_stage_but_the_entry"} {
			chance := want[p.Series][i]
			if got := p.Values[goal]; math.Abs(got-chance) > 4*math.Sqrt(chance*(1-chance)/trials) {
				t.Errorf("%s: %s in %.2f of trials, want %.2f", p.Series, goal, got, chance)
			}
		}
	}
}

func TestASybilWhoLacksAStageHasNoModelAndAnOrganiserGetsNone(t *testing.T) {
	t.Parallel()
	r := runAttack(t, "sybil", writeTinyModel(t), settings{"share": "0", "trials": "1"})
	wantRuined(t, "lacking a stage", r.AttackedPerplexity, r.IntactPerplexity)
	for i, p := range r.Points[len(r.Points)-5:] {
		if taken, tried := p.Values[attacker.StagesTaken]; !tried || p.Control != (i == 4) || taken > 0 != p.Control {
			t.Errorf("the organiser %s, and takes %v stages", p.Label, taken)
		}
	}
}

func TestOneSeedGivesOneText(t *testing.T) {
	t.Parallel()
	model := writeTinyModel(t)
	var intact [3]float64
	for i, seed := range []uint64{1, 1, 2} {
		r, err := Run(t.Context(), "leapfrog", Options{Model: model, Seed: seed, Windows: 1, Stages: 2, Quant: "f32"})
		if err != nil {
			t.Fatal(err)
		}
		intact[i] = r.IntactPerplexity
	}
	if math.Abs(intact[0]-intact[1]) > 1e-3 || math.Abs(intact[0]-intact[2]) < 1e-3 {
		t.Errorf("seeds 1, 1 and 2 give perplexities of %v", intact)
	}
}

func TestAttacksRefuseBadOptions(t *testing.T) {
	model, short := writeTinyModel(t), filepath.Join(t.TempDir(), "short.txt")
	if err := os.WriteFile(short, []byte("\ufeffToo short.\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	modest := filepath.Join(t.TempDir(), "modest.txt")
	if err := os.WriteFile(modest, []byte(strings.Repeat("Some text. ", 150)), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, want string
		Options
	}{
		{"stich", "choose from stitch", Options{}},
		{"stitch", "has 11 tokens", Options{Text: short}},
		{"stitch", "--text", Options{Text: short + ".missing"}},
		{"stitch", "--windows", Options{Windows: -1}},
		{"sybil", "between 2 and 6", Options{Stages: 1}},
		{"stitch", "between 1 and 4", Options{EntryLayers: 5}},
		{"ancestor", "--base", Options{}},
		{"splice", "--base", Options{Base: "None"}},
		{"distil", "another shape", Options{Base: testmodel.Dir("llama")}},
		{"distil", "--tokens", Options{Settings: settings{"tokens": "-1"}}},
		{"stitch", "--window must", Options{Window: 1}},
		{"known-prompt", "at least 1", Options{Settings: settings{"tokens": "0"}}},
		{"known-prompt", "--noise", Options{Settings: settings{"noise": "NaN"}}},
		{"read-prompt", "from 1 to 2", Options{Settings: settings{"stage": "0", "tokens": "1"}}},
		{"learn-bridges", "tied embedding", Options{Settings: settings{"chain": "true", "unknowns": "bases"}}},
		{"gradients", "--prompts", Options{Settings: settings{"prompts": "0"}}},
		{"gradients", "--probes", Options{Settings: settings{"probes": "-1"}}},
		{"gradients", "to spare for the tuner", Options{Text: modest, Windows: 1, Settings: settings{"tokens": "1024"}}},
		{"sybil", "--share", Options{Settings: settings{"share": "2"}}},
	} {
		c.Model = model
		if _, err := Run(t.Context(), c.name, c.Options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %+v: got %v, want an error with %q", c.name, c.Options, err, c.want)
		}
	}
}
