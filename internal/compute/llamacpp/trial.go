package llamacpp

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// Back ends choose their programs by the number of tokens, so the trial is a prompt that fills no whole tile, and then one token.
const trialTokens, trialHeadRows = 44, 11

// The trial compares what the layers add to a large input. Each then sees much the same, so rounding does not compound with depth.
const trialScale = 100

var errWrong = errors.New("wrong")

// A Tolerance decides whether two results, with a row for each token, differ only by rounding. It also returns the worst row's relative error.
type Tolerance interface {
	Check(got, want [][]float32) (worst float64, ok bool)
}

// try compares the device with the Go engine. A faulty driver can give wrong numbers without any error, and the
// holder would then be taken for a cheat.
func (s *Stage) try() error {
	shard, pool, tolerance, width := s.shard, s.options.Pool, s.options.Tolerance, s.config.Width
	got := trialRows(s.config, 1, trialScale)
	input, want := slices.Clone(got), slices.Clone(got)
	if err := feed(s, got, width); err != nil {
		return err
	}
	for index := range shard.Layers.Len() { // One at a time, since the whole stage may not fit in the machine's own memory.
		layer, err := shard.file().OpenLayer(index, pool)
		if err != nil {
			return err
		}
		err = feed(layer, want, width)
		if layer.Close(); err != nil {
			return err
		}
	}
	for i, v := range input {
		got[i], want[i] = got[i]-v, want[i]-v
	}
	if err := compare("layers", got, want, width, tolerance); err != nil || !s.placed.Head {
		return err
	}
	rows := min(trialHeadRows, len(want)/width)
	states, got, want := want[:rows*width], make([]float32, rows*s.config.Vocab), make([]float32, rows*s.config.Vocab)
	if err := s.Logits(states, got); err != nil {
		return err
	}
	if err := s.host.Logits(states, want); err != nil {
		return err
	}
	return compare("head", got, want, s.config.Vocab, tolerance)
}

func trialRows(c model.Config, seed uint64, scale float32) []float32 {
	return normalValues(seed, min(trialTokens, c.Context)*c.Width, scale)
}

func normalValues(seed uint64, count int, scale float32) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 2)), make([]float32, count)
	for i := range values {
		values[i] = scale * float32(random.NormFloat64())
	}
	return values
}

// tryGradients is try for the way back, through the last layer.
func (s *Stage) tryGradients() error {
	last := s.shard.Layers.Len() - 1
	layer, err := s.shard.file().OpenLayer(last, s.options.Pool)
	if err != nil {
		return err
	}
	defer layer.Close()
	onDevice := &learner{worker: s.worker, config: s.config, layers: model.Range{First: last, End: last + 1}}
	return compareGradients(s.config, onDevice.NewRecorder(), layer.NewRecorder(nil), s.options.Tolerance)
}

// compareGradients compares what two recorders add to a gradient.
func compareGradients(c model.Config, got, want engine.Recorder, tolerance Tolerance) error {
	x, gradient, width := trialRows(c, 1, 1), trialRows(c, 2, 1), c.Width
	var added [2][]float32
	for i, r := range []engine.Recorder{got, want} {
		if err := r.Forward(slices.Clone(x), []int{len(x) / width}); err != nil {
			return err
		}
		added[i] = slices.Clone(gradient)
		if err := r.Backward(added[i]); err != nil {
			return err
		}
		for j, v := range gradient {
			added[i][j] -= v
		}
	}
	return compare("gradients", added[0], added[1], width, tolerance)
}

func feed(r engine.Runner, x []float32, width int) error {
	cache, prompt := r.NewCache(), len(x)/width-1
	defer cache.Free()
	if err := r.Forward([]engine.Span{{Cache: cache, Count: prompt}}, x[:prompt*width]); err != nil {
		return err
	}
	return r.Forward([]engine.Span{{Cache: cache, Position: prompt, Count: 1}}, x[prompt*width:])
}

func compare(what string, got, want []float32, width int, tolerance Tolerance) error {
	if worst, ok := tolerance.Check(slices.Collect(slices.Chunk(got, width)), slices.Collect(slices.Chunk(want, width))); !ok {
		return fmt.Errorf("its results for the %s are %w, by a relative error of up to %.2g; %s", what, errWrong, worst, driverAdvice)
	}
	return nil
}
