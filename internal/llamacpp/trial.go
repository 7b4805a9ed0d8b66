package llamacpp

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/audit"
	"github.com/gimbal/gimbal/internal/engine"
)

const (
	// Back ends have one kind of product for up to 8 tokens and another for more. The trial has a prompt, and then one token.
	trialTokens = 10
	// Rounding gives a few hundredths, and a faulty driver about 1.
	trialTolerance = 0.25
)

// try compares the device with the Go engine. A faulty driver can give wrong numbers without any error, and the
// holder would then be taken for a cheat.
func (s *Stage) try(shard Shard, pool *engine.Pool) error {
	width, random := s.config.Width, rand.New(rand.NewPCG(1, 2))
	got := make([]float32, min(trialTokens, s.config.Context)*width)
	for i := range got {
		got[i] = float32(random.NormFloat64())
	}
	want := slices.Clone(got)
	if err := feed(s, got, width); err != nil {
		return err
	}
	for index := range shard.Layers.Len() { // One at a time, since the whole stage may not fit in the machine's own memory.
		layer, err := engine.OpenLayer(shard.Path, shard.Config, shard.Layers, index, shard.Quant, pool)
		if err != nil {
			return err
		}
		err = feed(layer, want, width)
		if layer.Close(); err != nil {
			return err
		}
	}
	if err := compare("layers", got, want, width); err != nil || !s.placed.Head {
		return err
	}
	state, got, want := want[:width], make([]float32, s.config.Vocab), make([]float32, s.config.Vocab)
	if err := s.Logits(state, got); err != nil {
		return err
	}
	if err := s.host.Logits(state, want); err != nil {
		return err
	}
	return compare("head", got, want, s.config.Vocab)
}

func feed(r engine.Runner, x []float32, width int) error {
	cache, prompt := r.NewCache(), len(x)/width-1
	defer cache.Free()
	if err := r.Forward([]engine.Span{{Cache: cache, Count: prompt}}, x[:prompt*width]); err != nil {
		return err
	}
	return r.Forward([]engine.Span{{Cache: cache, Position: prompt, Count: 1}}, x[prompt*width:])
}

func compare(what string, got, want []float32, width int) error {
	for at := 0; at < len(want); at += width {
		if distance := audit.Distance(got[at:][:width], want[at:][:width]); distance > trialTolerance {
			return fmt.Errorf("its results for the %s are wrong, by a relative error of %.2g; %s", what, distance, driverAdvice)
		}
	}
	return nil
}
