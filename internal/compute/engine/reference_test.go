package engine

import (
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestRingMatchesTransformers(t *testing.T) {
	limits := map[model.Quant]float64{model.F32: 2e-5, model.F16: 5e-3, model.Q8_0: 0.1}
	eachTier(t, func(t *testing.T, pool *Pool) {
		for _, name := range testmodel.Names() {
			want, err := testmodel.LoadReference(name)
			must(t, err)
			for _, quant := range quants {
				t.Run(name+"-"+string(quant), func(t *testing.T) {
					r := publish(t, testmodel.Dir(name), 3, quant, pool)
					got, vocab, worst := r.logits(t, want.IDs), r.config.Vocab, 0.0
					for i := range want.IDs {
						worst = max(worst, relativeError(got[i*vocab:], want.Logits[i*vocab:][:vocab]))
					}
					t.Logf("the worst of %d tokens has a relative error of %.2g", len(want.IDs), worst)
					if !(worst < limits[quant]) {
						t.Errorf("want under %g", limits[quant])
					}
				})
			}
		}
	})
}

func TestOnlyTheEntryHasTokens(t *testing.T) {
	r := publish(t, testmodel.Dir(testmodel.Names()[0]), 2, model.F32, newPool(t, 1))
	x := make([]float32, r.config.Width)
	wantError(t, r.stages[1].Embed([]int32{0}, x), "only the entry")
	wantError(t, r.stages[1].Logits(x, make([]float32, r.config.Vocab)), "only the entry")
}
