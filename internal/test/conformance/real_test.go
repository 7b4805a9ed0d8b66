package conformance

import (
	"os"
	"testing"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
)

func thorough() bool { return os.Getenv("GIMBAL_TEST_REAL") == "1" }

func realModel(tb testing.TB) (dir string, reference testmodel.Real) {
	if !thorough() || os.Getenv("GIMBAL_TEST_DEVICES") == "" {
		tb.Skip("set GIMBAL_TEST_REAL=1 and GIMBAL_TEST_DEVICES to run a real model on both engines")
	}
	reference, err := testmodel.LoadReal()
	must(tb, err)
	dir, err = hub.Fetch(tb.Context(), reference.Model, nil)
	must(tb, err)
	return dir, reference
}

// One route is all in Go, and the other all on the device: the furthest apart that two can be.
func TestEnginesPassEachOthersAuditsOnTheRealModel(t *testing.T) {
	dir, reference := realModel(t)
	for _, quant := range quants {
		t.Run(string(quant), func(t *testing.T) {
			first, second := publish(t, dir, quant, 10)
			c, tokens, tolerance := first.Config, reference.Passage.IDs[:48], audit.ToleranceFor(quant)
			run := func(t *testing.T, s subject) (states, canary []float32) {
				entry, rest, prompt := s.open(t, first), s.open(t, second), manifest.CanaryPrompt(c)
				canary = make([]float32, c.Vocab)
				must(t, entry.Logits(statesOf(t, prompt, len(prompt), c.Width, entry, rest)[(len(prompt)-1)*c.Width:], canary))
				return statesOf(t, tokens, 32, c.Width, entry, rest), canary
			}
			want, canary := run(t, goEngine)
			for _, s := range subjects(t)[1:] {
				if s.layers > 0 {
					continue
				}
				t.Run(s.name, func(t *testing.T) {
					got, logits := run(t, s)
					each := distances(got, want, c.Width)
					typical, worst := each[len(each)/2], each[len(each)-1]
					t.Logf("median %.2g (tolerance %g), worst %.2g (%g)", typical, tolerance.Typical, worst, tolerance.Worst)
					if typical > tolerance.Typical || worst > tolerance.Worst {
						t.Error("an audit would tell the engines apart")
					}
					if !manifest.NewCanary(manifest.CanaryPrompt(c), canary).Matches(logits) {
						t.Error("the canary does not match")
					}
				})
			}
		})
	}
}

// Its head is large enough to go back in slices.
func TestEnginesAgreeOnGradientsOfTheRealModel(t *testing.T) {
	dir, reference := realModel(t)
	ids := reference.Passage.IDs[:33]
	for _, quant := range []model.Quant{model.F32, model.Q8_0} {
		first, second := publish(t, dir, quant, 10)
		for _, s := range subjects(t)[1:] {
			if s.layers == 0 {
				t.Run(s.name+"/"+string(quant), func(t *testing.T) {
					s.wantTheGoEnginesGradients(t, example{Tokens: ids[:32], Targets: ids[1:], Lengths: []int{32}}, max(3*s.limit(quant), 1e-3), first, second)
				})
			}
		}
	}
}
