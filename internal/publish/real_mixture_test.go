package publish

import (
	"bufio"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
)

// realMixture publishes into the folder that GIMBAL_TEST_MIXTURE names, unless that has been done. Its ring has links of its own.
func realMixture(t *testing.T, quant model.Quant) published {
	reference, err := testmodel.LoadRealMixture()
	must(t, err)
	out := filepath.Join(testmodel.MixtureFolder(t), string(quant))
	recovery := filepath.Join(out, "recovery.json")
	if !folder.Dir(Dir(out)).Has(folder.Book) {
		_, err = Publish(t.Context(), Options{Model: reference.Model, Out: out, Quant: quant, Recovery: recovery})
		must(t, err)
	}
	m, err := folder.Dir(Dir(out)).Manifest()
	must(t, err)
	p := published{ring: ring{Description: m.Description, pool: engine.NewPool(0)}}
	t.Cleanup(p.pool.Close)
	for stage := range m.Stages {
		dir := folder.Dir(t.TempDir())
		must(t, os.Symlink(folder.Dir(StageDir(out, stage)).Path(folder.Shard), dir.Path(folder.Shard)))
		p.founders = append(p.founders, &founder{stage: stage, id: m.Entry, dir: dir})
	}
	p.seed, err = loadRecovery(recovery, m)
	must(t, err)
	p.source, err = openSource(t.Context(), reference.Model, nil, func(*source) error { return nil })
	must(t, err)
	t.Cleanup(p.source.close)
	p.relink(t)
	return p
}

// readLlamaLogits reads what llama-perplexity's --save-all-logits wrote: windows, and the log-probabilities after each token of their second halves but the last.
func readLlamaLogits(t *testing.T, path string) (windows [][]int32, logits func() []float32) {
	file, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	buffered := bufio.NewReader(file)
	read := func(v any) { must(t, binary.Read(buffered, binary.LittleEndian, v)) }
	var header struct {
		Magic                  [8]byte
		Length, Vocab, Windows int32
	}
	read(&header)
	for range header.Windows {
		windows = append(windows, make([]int32, header.Length))
		read(windows[len(windows)-1])
	}
	return windows, func() (logits []float32) {
		var line struct{ Step, Least float32 }
		levels := make([]uint16, (header.Vocab+1)&^1)
		for range header.Windows * (header.Length - 1 - header.Length/2) {
			read(&line)
			read(levels)
			for _, level := range levels[:header.Vocab] {
				logits = append(logits, line.Least+line.Step*float32(level))
			}
		}
		return logits
	}
}

// GIMBAL_TEST_LLAMA_LOGITS names what llama-perplexity saved for the model's q8_0 file.
func TestRealMixtureInQ8IsAsCloseToF32AsInLlamaCpp(t *testing.T) {
	exact, rounded := realMixture(t, model.F32), realMixture(t, model.Q8_0)
	windows, theirs := readLlamaLogits(t, os.Getenv("GIMBAL_TEST_LLAMA_LOGITS"))
	length, width, vocab := len(windows[0]), exact.Config.Width, exact.Config.Vocab
	predict := func(p published) []float32 {
		x, err := p.run(windows, nil)
		must(t, err)
		var halves []float32
		for states := range slices.Chunk(x, length*width) {
			halves = append(halves, states[length/2*width:len(states)-width]...)
		}
		logits, err := p.logits(halves)
		must(t, err)
		return logits
	}
	want := predict(exact)
	// llama.cpp's file raises the least likely tokens to one floor, so nothing of it is normalised again.
	kl := func(got []float32, normalised bool) (mean float64) {
		for at := 0; at < len(want); at += vocab {
			p, q := want[at:][:vocab], got[at:][:vocab]
			logP, logQ := logSumExp(p), 0.0
			if !normalised {
				logQ = logSumExp(q)
			}
			for i, logit := range p {
				mean += math.Exp(float64(logit)-logP) * (float64(logit) - logP - float64(q[i]) + logQ) / float64(len(want)/vocab)
			}
		}
		return mean
	}
	ours, baseline := kl(predict(rounded), false), kl(theirs(), true)
	if t.Logf("over %d predictions, KL %.5f, and %.5f in llama.cpp", len(want)/vocab, ours, baseline); !(ours <= baseline) {
		t.Error("that is worse")
	}
}

func logSumExp(logits []float32) float64 {
	peak, sum := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - peak)
	}
	return peak + math.Log(sum)
}

func TestRealMixturesHonestRoutesStayWithinTheirTolerance(t *testing.T) {
	p := realMixture(t, model.Q8_0)
	reference, err := testmodel.LoadRealMixture()
	must(t, err)
	must(t, p.source.makeCanary(p.ring, &p.Canary))
	tolerance, width := audit.ToleranceOf(p.Description), p.Config.Width
	texts := [][]int32{p.Canary.Prompt, reference.Passage.IDs[:128]}
	for _, prompt := range reference.Prompts[:2] {
		texts = append(texts, slices.Concat(prompt.IDs, prompt.Greedy))
	}
	var first []float32
	var distances []float64
	var miss float64
	for range 4 {
		p.relink(t)
		x, err := p.run(texts, nil)
		must(t, err)
		logits, err := p.logits(x[(len(p.Canary.Prompt)-1)*width:][:width])
		if must(t, err); !p.Canary.Matches(logits) {
			t.Error("an honest route fails the canary")
		}
		for at := 0; at < len(first); at += width {
			distances = append(distances, audit.Distance(first[at:][:width], x[at:][:width]))
		}
		first, miss = x, max(miss, p.Canary.Miss(logits))
	}
	slices.Sort(distances)
	typical, worst := distances[len(distances)/2], slices.Max(distances)
	t.Logf("drift %.3f gives %+v; of %d tokens, the middle one differs by %.3f, the 99th percentile by %.3f and the worst by %.3f; the canary misses by %.4f, and did by %.4f",
		p.Canary.Drift, tolerance, len(distances), typical, distances[len(distances)*99/100], worst, miss, p.Canary.HonestMiss)
	if !(typical > 0 && typical < tolerance.Typical/2 && worst < tolerance.Worst) {
		t.Error("that is too near the tolerance")
	}

	p.Config.Experts.Used = 2 // A quarter of its experts leaves the model chaotic.
	if err := p.source.makeCanary(p.ring, &p.Canary); !errors.Is(err, errUnsteady) {
		t.Errorf("a model that no audit could judge gave %v", err)
	}
}
