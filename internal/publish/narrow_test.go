package publish

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/transform"
)

// published is a publication whose shards and links a test may replace.
type published struct {
	ring
	seed   *transform.Secret
	source *source
}

func publishRing(t *testing.T, name string, quant model.Quant) published {
	o := Options{Model: name, Out: t.TempDir(), Quant: quant, Recovery: filepath.Join(t.TempDir(), "recovery.json")}
	m, err := Publish(t.Context(), o)
	must(t, err)
	p := published{ring: ring{Description: m.Description, pool: engine.NewPool(1)}}
	for stage := range m.Stages {
		p.founders = append(p.founders, &founder{stage: stage, id: m.Entry, dir: folder.Dir(StageDir(o.Out, stage))})
		must(t, transfer.Check(p.founders[stage].dir.Path(folder.Shard), m.Stages[stage].Shard))
	}
	p.seed, err = loadRecovery(o.Recovery, m)
	must(t, err)
	p.source, err = openSource(t.Context(), name, nil, func(*source) error { return nil })
	must(t, err)
	t.Cleanup(p.source.close)
	return p
}

// roundPlainly replaces the shards by uncalibrated ones in the same bases.
func (p *published) roundPlainly(t *testing.T, quant model.Quant) {
	p.Quant = quant
	for stage, f := range p.founders {
		must(t, os.Remove(f.dir.Path(folder.Shard)))
		_, err := createFile(f.dir.Path(folder.Shard), func(w io.Writer) error {
			basis := haar.New(transform.BasisSeed(*p.seed, stage), p.Config.Width)
			return shard.Write(t.Context(), w, p.source.checkpoint, p.Stages[stage].Layers, basis, quant, nil)
		})
		must(t, err)
	}
}

// relink gives the ring other ports, as another route or a later epoch has.
func (p *published) relink(t *testing.T) {
	for _, f := range p.founders {
		must(t, os.RemoveAll(f.dir.Path(folder.Links)))
	}
	for stage, from := range p.founders {
		must(t, link(p.seed, p.Config.Width, from, p.founders[(stage+1)%len(p.founders)]))
	}
}

func (p *published) trace(t *testing.T, tokens []int32) []float32 {
	x, err := p.states(tokens)
	must(t, err)
	return x
}

// predictions has the logits that follow each token of each window but its last.
func (p *published) predictions(t *testing.T, windows [][]int32) []float32 {
	var x []float32
	for _, tokens := range windows {
		x = append(x, p.trace(t, tokens[:len(tokens)-1])...)
	}
	logits, err := p.logits(x)
	must(t, err)
	return logits
}

// divergence returns the mean KL divergence of got from want, and got's perplexity.
func divergence(want, got []float32, windows [][]int32, vocab int) (kl, perplexity float64) {
	var count, loss float64
	for _, tokens := range windows {
		for _, next := range tokens[1:] {
			var sumWant, sumGot, gap float64
			for i, logit := range want[:vocab] {
				weight := math.Exp(float64(logit))
				sumWant, sumGot, gap = sumWant+weight, sumGot+math.Exp(float64(got[i])), gap+weight*float64(logit-got[i])
			}
			kl += gap/sumWant + math.Log(sumGot/sumWant)
			loss += math.Log(sumGot) - float64(got[next])
			want, got, count = want[vocab:], got[vocab:], count+1
		}
	}
	return kl / count, math.Exp(loss / count)
}

// checkHonestRoutes runs the same shards through other ports, and applies the canary's and the audits' rules.
func (p *published) checkHonestRoutes(t *testing.T, tokens []int32, routes int) {
	width, tolerance, first := p.Config.Width, audit.ToleranceFor(p.Quant), p.trace(t, tokens)
	var distances []float64
	for range routes {
		p.relink(t)
		x := p.trace(t, p.Canary.Prompt)
		logits, err := p.logits(x[len(x)-width:])
		if must(t, err); !p.Canary.Matches(logits) {
			t.Error("an honest route fails the canary")
		}
		other := p.trace(t, tokens)
		for at := 0; at < len(other); at += width {
			distances = append(distances, audit.Distance(first[at:][:width], other[at:][:width]))
		}
	}
	slices.Sort(distances)
	typical, worst := distances[len(distances)/2], slices.Max(distances)
	t.Logf("honest routes differ by %.3f for the middle token of %d, and by %.3f at most", typical, len(distances), worst)
	if !(typical > 0 && typical < tolerance.Typical/2 && worst < tolerance.Worst) {
		t.Errorf("that is too near the audits' tolerance of %+v", tolerance)
	}
}

// roundings checks a q4_0 publication's honest routes, and returns its predictions, those of plain rounding, and f32's.
func (p *published) roundings(t *testing.T, windows [][]int32, audited []int32, routes int) (calibrated, plain, exact []float32) {
	calibrated = p.predictions(t, windows)
	p.checkHonestRoutes(t, audited, routes)
	p.roundPlainly(t, model.Q4_0)
	plain = p.predictions(t, windows)
	p.roundPlainly(t, model.F32)
	return calibrated, plain, p.predictions(t, windows)
}

func TestCalibrationBeatsPlainRounding(t *testing.T) {
	p := publishRing(t, tinyOptions(t).Model, model.Q4_0)
	reference, err := testmodel.LoadReal()
	must(t, err)
	tokens, err := p.source.codec.Encode(reference.Passage.Text)
	must(t, err)
	windows := [][]int32{tokens[:500], tokens[500:1000]}
	calibrated, plain, exact := p.roundings(t, windows, tokens[:64], 3)
	got, _ := divergence(exact, calibrated, windows, p.Config.Vocab)
	baseline, _ := divergence(exact, plain, windows, p.Config.Vocab)
	if t.Logf("KL %.4f calibrated, and %.4f rounded plainly", got, baseline); !(got < 0.8*baseline) {
		t.Error("calibration gains too little")
	}
}

// GIMBAL_TEST_TEXT names WikiText-2's test set, which is no part of the calibration text.
func TestRealModelQ4IsCloseToF32(t *testing.T) {
	path := os.Getenv("GIMBAL_TEST_TEXT")
	if os.Getenv("GIMBAL_TEST_REAL") != "1" || path == "" {
		t.Skip("set GIMBAL_TEST_REAL=1 and GIMBAL_TEST_TEXT to calibrate " + DefaultModel + " and measure it on that file")
	}
	passage, err := os.ReadFile(path)
	must(t, err)
	p := publishRing(t, DefaultModel, model.Q4_0)
	tokens, err := p.source.codec.Encode(string(passage[:min(len(passage), 1<<15)]))
	if must(t, err); len(tokens) < 3*512 {
		t.Fatalf("%s has only %d tokens", path, len(tokens))
	}
	windows := slices.Collect(slices.Chunk(tokens[:3*512], 512))
	calibrated, plain, exact := p.roundings(t, windows, windows[0][:128], 4)
	kl, perplexity := divergence(exact, plain, windows, p.Config.Vocab)
	t.Logf("rounded plainly: KL %.4f, perplexity %.2f", kl, perplexity)
	kl, perplexity = divergence(exact, calibrated, windows, p.Config.Vocab)
	if t.Logf("calibrated: KL %.4f, perplexity %.2f", kl, perplexity); !(kl <= 0.13) {
		t.Error("want a KL of at most 0.13")
	}
}

func TestQ4StagesAreRecoveredFromSealedCopies(t *testing.T) {
	o := tinyOptions(t)
	o.Quant, o.Stages, o.Recovery = model.Q4_0, 2, filepath.Join(t.TempDir(), "recovery.json")
	p := openOffline(t, o)
	must(t, os.RemoveAll(o.Model))
	recoverInto := func(out string) error {
		return p.Recover(t.Context(), Recovery{File: o.Recovery, Stages: []int{0, 1}, Out: out})
	}
	out := t.TempDir()
	must(t, recoverInto(out))
	var pads [2][]byte
	for stage, description := range p.Manifest.Stages {
		path := folder.Dir(StageDir(out, stage)).Path(folder.Shard)
		must(t, transfer.Check(path, description.Shard))
		plain, err := os.ReadFile(path)
		must(t, err)
		sealed, err := os.ReadFile(sealedPath(p.dir, stage))
		must(t, err)
		for i := range 64 {
			pads[stage] = append(pads[stage], plain[i]^sealed[i])
		}
	}
	if bytes.Equal(pads[0], pads[1]) {
		t.Error("the copies are in the clear, or share a key")
	}
	must(t, os.Truncate(sealedPath(p.dir, 1), 1000))
	wantError(t, recoverInto(t.TempDir()), "stage-1.sealed is missing or damaged")
	must(t, os.Remove(sealedPath(p.dir, 0)))
	wantError(t, recoverInto(t.TempDir()), "stage-0.sealed is missing or damaged")
}

func TestQ4LeavesOnlyWhatIsNeeded(t *testing.T) {
	o := tinyOptions(t)
	o.Quant, o.Calibration = model.Q4_0, filepath.Join(t.TempDir(), "sample.txt")
	must(t, os.WriteFile(o.Calibration, []byte(strings.Repeat("The same few words, again.\r\n", 200)), 0o600))
	finished := map[string]bool{}
	o.Progress = func(step string, done, total int64) { finished[step] = done == total }
	m, err := Publish(t.Context(), o)
	must(t, err)
	for _, pattern := range []string{"*.sealed", "*.q8_0"} {
		if left, _ := filepath.Glob(filepath.Join(o.Out, "*", pattern)); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	}
	for stage := range m.Stages {
		if !finished[fmt.Sprint("calibrating stage ", stage)] {
			t.Errorf("progress ended as %v", finished)
		}
	}
}
