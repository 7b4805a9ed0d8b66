package publish

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
)

func TestAMixtureIsCalibratedAndItsHonestRoutesAgree(t *testing.T) {
	dir := t.TempDir()
	must(t, testmodel.WriteMixture(dir, 1))
	p := publishRing(t, dir, model.Q4_0)
	reference, err := testmodel.LoadReal()
	must(t, err)
	tokens, err := p.source.codec.Encode(reference.Passage.Text)
	must(t, err)
	windows, tolerance := [][]int32{tokens[:500], tokens[500:1000]}, audit.ToleranceOf(p.Description)
	trace := func() audit.Trace { return slices.Collect(slices.Chunk(p.trace(t, tokens[:64]), p.Config.Width)) }
	first := trace()
	for range 5 {
		p.relink(t)
		if worst, ok := tolerance.Check(first, trace()); !ok || p.Canary.Drift == 0 {
			t.Errorf("a drift of %g gives %+v, and honest routes differ by up to %g", p.Canary.Drift, tolerance, worst)
		}
	}
	noise, random := trace(), rand.New(rand.NewPCG(1, 2))
	for _, row := range noise {
		random.Shuffle(len(row), func(i, j int) { row[i], row[j] = row[j], row[i] })
	}
	if _, ok := tolerance.Check(first, noise); ok {
		t.Errorf("noise is within %+v", tolerance)
	}

	calibrated := p.predictions(t, windows)
	p.roundPlainly(t, model.Q4_0)
	plain := p.predictions(t, windows)
	p.roundPlainly(t, model.F32)
	exact := p.predictions(t, windows)
	got, _ := divergence(exact, calibrated, windows, p.Config.Vocab)
	baseline, _ := divergence(exact, plain, windows, p.Config.Vocab)
	if t.Logf("KL %.4f calibrated, and %.4f rounded plainly; %+v", got, baseline, tolerance); !(got < 0.9*baseline) {
		t.Error("calibration gains too little")
	}
}
