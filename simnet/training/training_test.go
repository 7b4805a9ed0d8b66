package training

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model/builtin"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/simnet/attack"
)

// tinyRun trains a model of two narrow layers on sentences of a few words.
func tinyRun(t *testing.T) Options {
	t.Helper()
	dir, c := t.TempDir(), builtin.Config()
	c.Width, c.Layers, c.Heads, c.KVHeads, c.HeadDim, c.FFN, c.Context = 32, 2, 2, 2, 16, 64, 32
	var text strings.Builder
	words, random := strings.Fields("heron otter badger finch newt stoat"), rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		fmt.Fprintf(&text, "The %s saw the %s.\n", words[random.IntN(len(words))], words[random.IntN(len(words))])
	}
	o := Options{Model: filepath.Join(dir, "model"), Stages: 2, Job: pretrain.Job{Data: filepath.Join(dir, "text.txt"), Tokens: 30_000, Rate: 0.01, ReleaseEvery: -1}}
	must(t, builtin.WriteShape(o.Model, c))
	must(t, os.WriteFile(o.Job.Data, []byte(text.String()), 0o600))
	return o
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestABornModelIsAttackedAsItWasSaved(t *testing.T) {
	o := tinyRun(t)
	o.Save, o.Quant = filepath.Join(t.TempDir(), "born"), "f32"
	r, err := Measure(t.Context(), o)
	must(t, err)
	// A token crosses two links each way, in f32.
	if frames := 2.0 * 2 * 4 * 32; r.HeldOut > 1 || r.BytesAToken < frames || r.BytesAToken > 2*frames || r.Rotation.CPUSeconds <= 0 {
		t.Errorf("the loss is %g, with %g bytes a token and rotations of %g s", r.HeldOut, r.BytesAToken, r.Rotation.CPUSeconds)
	}
	attacked, beside := attack.Options{Model: o.Save, Text: o.Job.Data, Windows: 32}, make(chan error)
	go func() {
		_, err := attack.Run(t.Context(), "stitch", attacked)
		beside <- err
	}()
	stitched, err := attack.Run(t.Context(), "stitch", attacked)
	must(t, errors.Join(err, <-beside))
	if intact := math.Log(stitched.IntactPerplexity); math.Abs(intact-r.HeldOut) > 0.1 || stitched.Cost.Behind < 2 {
		t.Errorf("the saved folders have a loss of %g, where the ring had %g, and stitching is %g behind", intact, r.HeldOut, stitched.Cost.Behind)
	}
	if _, err := attack.Run(t.Context(), "stitch", attack.Options{Model: o.Save, Text: o.Job.Data, Stages: 3}); err == nil || !strings.Contains(err.Error(), "trained in 2 stages") {
		t.Errorf("another cut gave %v", err)
	}
	if _, err := Measure(t.Context(), o); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("saving twice gave %v", err)
	}
}

func TestTheReportShowsWhoWasPaidAndNamed(t *testing.T) {
	o := tinyRun(t)
	// A holder that is still fetching the first checkpoint starts in a later round, so there must be many.
	o.Holders, o.Cheat, o.Job.Tokens, o.Job.AverageEvery = 3, "NaN", 30_000, 3
	r, err := Measure(t.Context(), o)
	must(t, err)
	for _, w := range r.Workers {
		paid := w.Credits >= uint64(w.Rejected) // An entry that has not isolated the cheat may pay it for a canary.
		if cheats := w.Name == "stage-1-3"; w.Cheats != cheats || w.Named != cheats || (w.Accepted == 0) != cheats || cheats && paid {
			t.Errorf("got %+v", w)
		}
	}
}

// A cheat that showed another change than it signed would be caught by its signatures, and its kind would go untested.
func TestOnlyTheTwoFacedCheatShowsAnotherChangeThanItCommitsTo(t *testing.T) {
	for kind, alter := range cheats {
		honest, committed, shown := []float32{1, 2, 3}, []float32{1, 2, 3}, []float32{1, 2, 3}
		alter(1, "", committed)
		alter(1, "peer", shown)
		if same := fmt.Sprint(committed) == fmt.Sprint(shown); same == (kind == "two-faced") || slices.Equal(shown, honest) {
			t.Errorf("%s commits to %v, and shows %v", kind, committed, shown)
		}
	}
}

func TestGapsAreOfSumsOverSteps(t *testing.T) {
	ours, theirs := []float64{3, 1, 5}, []float64{2, 2, 4}
	if each, pairs := largestGap(ours, theirs, 1), largestGap(ours, theirs, 2); each != 0.5 || pairs != 0.25 {
		t.Errorf("got %g and %g", each, pairs)
	}
}
