package attack

import (
	"context"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// Windows are sampled this many at a time, which is far cheaper than one by one.
const sampleBatch = 16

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

// write returns so many windows, numbered from first, end to end.
func (a *textSampler) write(ctx context.Context, first, count int) (tokens []int32, err error) {
	if a.model == nil {
		a.model, err = swarm.OpenWhole(ctx, a.dir, model.Q8_0, a.pool, func(done, total int64) { a.Progress("loading the model to write text", done, total) })
		if err != nil {
			return nil, err
		}
	}
	for done := 0; done < count; done += sampleBatch {
		drafts := a.newTexts(first+done, min(sampleBatch, count-done))
		for position := 0; position < a.window-1; position++ {
			if err := errors.Join(ctx.Err(), drafts.step(a.model, position)); err != nil {
				return nil, err
			}
			a.Progress("sampling text", int64(done*a.window+(position+2)*len(drafts.texts)), int64(count*a.window))
		}
		for i, text := range drafts.texts {
			tokens = append(tokens, text[:a.window]...)
			drafts.spans[i].Cache.Free()
		}
	}
	return tokens, nil
}

// sampledTexts are texts that grow in step.
type sampledTexts struct {
	texts          [][]int32
	samplers       []*sample.Sampler
	spans          []engine.Span
	states, logits dense.Matrix
}

func (a *textSampler) newTexts(first, count int) *sampledTexts {
	d := &sampledTexts{states: dense.New(count, a.config.Width), logits: dense.New(count, a.config.Vocab)}
	for i := range count {
		d.texts = append(d.texts, slices.Clone(a.opening))
		d.samplers = append(d.samplers, sample.New(sample.Params{Temperature: 1, TopK: 100, TopP: 1, Seed: a.Seed<<24 + uint64(first+i)}))
		d.spans = append(d.spans, engine.Span{Cache: a.model.NewCache(), Count: 1})
	}
	return d
}

// step feeds each text's token at a position, and draws the next unless the opening has it.
func (d *sampledTexts) step(m *engine.Stage, position int) error {
	tokens := make([]int32, len(d.texts))
	for i, text := range d.texts {
		tokens[i], d.spans[i].Position = text[position], position
	}
	err := errors.Join(m.Embed(tokens, d.states.Data), m.Forward(d.spans, d.states.Data), m.Logits(d.states.Data, d.logits.Data))
	if err != nil || position+1 < len(d.texts[0]) {
		return err
	}
	for i, sampler := range d.samplers {
		token, err := sampler.Pick(d.logits.Row(i), position)
		if err != nil {
			return err
		}
		d.texts[i] = append(d.texts[i], token)
	}
	return nil
}
