package llamacpp

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// Back ends choose their programs by the number of tokens, so the trial is a prompt that fills no whole tile, and then one token.
const trialTokens, trialHeadRows = 44, 11

// The trial compares what the layers add to a large input. Each then sees much the same, so rounding does not compound with depth.
const trialScale = 100

// A Tolerance decides whether two results, with a row for each token, differ only by rounding. It also returns the worst row's relative error.
type Tolerance interface {
	Check(got, want [][]float32) (worst float64, ok bool)
}

// try compares the device with the Go engine. A faulty driver can give wrong numbers without any error, and the
// holder would then be taken for a cheat.
func (s *Stage) try(shard Shard, pool *engine.Pool, tolerance Tolerance) error {
	width, random := s.config.Width, rand.New(rand.NewPCG(1, 2))
	got := make([]float32, min(trialTokens, s.config.Context)*width)
	for i := range got {
		got[i] = trialScale * float32(random.NormFloat64())
	}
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
		return fmt.Errorf("its results for the %s are wrong, by a relative error of up to %.2g; %s", what, worst, driverAdvice)
	}
	return nil
}
