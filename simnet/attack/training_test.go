package attack

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type settings = map[string]string

// trainedSubject trains one small model, for the training attacks to share.
func trainedSubject(t *testing.T) Options {
	o := Options{Model: t.TempDir(), Text: filepath.Join(t.TempDir(), "tales.txt"), Seed: 1, Windows: 1}
	if err := os.WriteFile(o.Text, []byte(makeStories(1, 30_000)), 0o600); err != nil {
		t.Fatal(err)
	}
	var bytes []int32
	for _, b := range []byte(makeStories(2, 40_000)) {
		bytes = append(bytes, int32(b))
	}
	if err := prepareSmallModel(o.Model); err != nil {
		t.Fatal(err)
	}
	if err := trainSmallModel(t.Context(), o.Model, bytes, len(bytes), 1, func(string, int64, int64) {}); err != nil {
		t.Fatal(err)
	}
	return o
}

// learn runs an attack, and returns the perplexities of each series in order.
func learn(t *testing.T, name string, o Options, s settings) (*Result, map[string][]float64) {
	t.Helper()
	o.Settings = s
	r, err := Run(t.Context(), name, o)
	if err != nil {
		t.Fatal(err)
	}
	curves := map[string][]float64{}
	for _, p := range r.Points {
		curves[p.Series] = append(curves[p.Series], p.Perplexity)
	}
	t.Logf("intact %.3g: %v", r.IntactPerplexity, curves)
	return r, curves
}

func wantRising(t *testing.T, what string, values ...float64) {
	t.Helper()
	for i := 1; i < len(values); i++ {
		if !(values[i-1] < values[i]) {
			t.Errorf("want %s, but got %.3g", what, values)
			return
		}
	}
}

func TestTrainingAttacks(t *testing.T) {
	t.Parallel()
	subject := trainedSubject(t)

	t.Run("learn-bridges", func(t *testing.T) {
		r, curves := learn(t, "learn-bridges", subject, settings{"tokens": "12000", "checks": "1", "steps": "0", "rate": "0.1", "unknowns": "bases"})
		wantRising(t, "a trained model, even after export", r.IntactPerplexity, 4)
		wantRising(t, "some of the loss recovered", r.IntactPerplexity, r.AttackedPerplexity, 0.95*curves["bases of 3 stages"][0])
	})

	t.Run("learn-bridges, a stage at a time", func(t *testing.T) {
		o := subject
		o.Stages = 4
		r, curves := learn(t, "learn-bridges", o, settings{"tokens": "6000", "checks": "1", "steps": "5", "rate": "0.1", "add-stages": "singly"})
		wantRising(t, "some of the loss recovered", r.IntactPerplexity, r.AttackedPerplexity, curves["bridges of 4 stages"][0]*0.95)
		if r.Tokens != 6000 {
			t.Errorf("it counts %d tokens", r.Tokens)
		}
	})

	t.Run("learn-bridges, in a chain", func(t *testing.T) {
		o := subject
		o.Stages = 2
		r, curves := learn(t, "learn-bridges", o, settings{"tokens": "4096", "checks": "1", "steps": "0", "rate": "0.1", "chain": "true"})
		wantRising(t, "much of the loss recovered", r.IntactPerplexity, r.AttackedPerplexity, curves["bridges of 2 stages in a chain"][0]/2)
	})

	t.Run("fine-tune", func(t *testing.T) {
		r, curves := learn(t, "fine-tune", subject, settings{"tokens": "6144", "checks": "2"})
		scratch, stitched, both := curves["from scratch"], curves["stitched weights"], curves["stitched weights and bridges"]
		if r.Stages != 6 {
			t.Errorf("it reports %d stages, and every layer is one", r.Stages)
		}
		wantRising(t, "stitched weights to be useless", 4*r.IntactPerplexity, stitched[0])
		wantRising(t, "them to train faster than new ones", max(stitched[2], both[2]), scratch[2], scratch[0]/10)
	})

	t.Run("relearn-entry", func(t *testing.T) {
		r, curves := learn(t, "relearn-entry", subject, settings{"depths": "1,3", "tokens": "2048", "queries": "2048"})
		for _, depth := range []string{"1", "3"} {
			wantRising(t, "the stolen stages to beat counting pairs", r.IntactPerplexity, curves["queries, depth "+depth][0], curves["no stolen stages, depth "+depth][0])
		}
		wantRising(t, "a deeper entry to be harder to imitate",
			curves["queries and the true head, depth 1"][0], curves["queries and the true head, depth 3"][0], 50)
	})
}

func TestTrainingAttacksRefuseBadSettings(t *testing.T) {
	model := writeTinyModel(t)
	for _, c := range []struct{ attack, setting, value string }{
		{"learn-bridges", "tokens", "-1"}, {"learn-bridges", "unknowns", "ports"}, {"learn-bridges", "add-stages", "often"},
		{"learn-bridges", "steps", "-1"}, {"fine-tune", "rate", "NaN"}, {"fine-tune", "checks", "0"},
		{"relearn-entry", "depths", "1,5"}, {"relearn-entry", "depths", "0"}, {"relearn-entry", "layers", "0"},
	} {
		_, err := Run(t.Context(), c.attack, Options{Model: model, Settings: settings{c.setting: c.value}})
		if err == nil || !strings.Contains(err.Error(), "--"+c.setting) {
			t.Errorf("%s --%s %s: got %v, want an error that names the flag", c.attack, c.setting, c.value, err)
		}
	}
}
