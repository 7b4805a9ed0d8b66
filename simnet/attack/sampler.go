package attack

import (
	"context"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	// Texts are sampled this many at a time, which is far cheaper than one by one.
	sampleBatch = 16
	// windowTopK keeps a long text from drifting into nonsense.
	windowTopK = 100
)

// A textSampler has the model write text. It keeps a shard of its own in a fixed basis: a swarm's bases are
// drawn afresh, and their rounding would make one seed give a different text each time.
type textSampler struct {
	scenarioOptions
	dir     string
	config  model.Config
	window  int
	pool    *engine.Pool
	opening []int32
	model   *engine.Stage // nil until it is needed
}

func (a *textSampler) load(ctx context.Context) (err error) {
	if a.model == nil {
		a.model, err = swarm.OpenWhole(ctx, a.dir, model.Q8_0, a.pool, func(done, total int64) { a.Progress("loading the model to write text", done, total) })
	}
	return err
}

// pipeline is the whole model, once it is loaded.
func (a *textSampler) pipeline() attacker.Pipeline {
	return backprop.Alone(&attacker.Shard{Config: a.config, Layers: model.Range{End: a.config.Layers}, Engine: a.model})
}

// write returns so many windows, numbered from first, end to end.
func (a *textSampler) write(ctx context.Context, first, count int) (tokens []int32, err error) {
	for done := 0; done < count; done += sampleBatch {
		openings := slices.Repeat([][]int32{a.opening}, min(sampleBatch, count-done))
		texts, err := a.continueAll(ctx, openings, first+done, a.window-len(a.opening), windowTopK)
		if err != nil {
			return nil, err
		}
		for _, text := range texts {
			tokens = append(append(tokens, a.opening...), text...)
		}
	}
	return tokens, nil
}

// continueAll returns so many tokens to follow each opening. The texts are numbered from first, and a number fixes the draws.
func (a *textSampler) continueAll(ctx context.Context, openings [][]int32, first, tokens, topK int) ([][]int32, error) {
	if err := a.load(ctx); err != nil {
		return nil, err
	}
	texts, spans, samplers := make([][]int32, len(openings)), make([]engine.Span, len(openings)), make([]*sample.Sampler, len(openings))
	for i, opening := range openings {
		spans[i] = engine.Span{Cache: a.model.NewCache(), Count: len(opening)}
		defer spans[i].Cache.Free()
		samplers[i] = sample.New(sample.Params{Temperature: 1, TopK: topK, TopP: 1, Seed: a.Seed<<24 + uint64(first+i)})
	}
	fed, logits := slices.Concat(openings...), dense.New(len(openings), a.config.Vocab)
	for step := range tokens {
		if err := errors.Join(ctx.Err(), a.predict(spans, fed, logits)); err != nil {
			return nil, err
		}
		fed = fed[:0]
		for i, span := range spans {
			token, err := samplers[i].Pick(logits.Row(i), span.Position+span.Count-1)
			if err != nil {
				return nil, err
			}
			texts[i], fed = append(texts[i], token), append(fed, token)
			spans[i].Position, spans[i].Count = span.Position+span.Count, 1
		}
		a.Progress("sampling text", int64(step+1), int64(tokens))
	}
	return texts, nil
}

// predict feeds the spans' tokens, and gives the logits that follow each span.
func (a *textSampler) predict(spans []engine.Span, tokens []int32, logits dense.Matrix) error {
	states, last := dense.New(len(tokens), a.config.Width), dense.New(len(spans), a.config.Width)
	if err := errors.Join(a.model.Embed(tokens, states.Data), a.model.Forward(spans, states.Data)); err != nil {
		return err
	}
	end := 0
	for i, span := range spans {
		end += span.Count
		copy(last.Row(i), states.Row(end-1))
	}
	return a.model.Logits(last.Data, logits.Data)
}
