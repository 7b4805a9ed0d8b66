package bench

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
)

// The rows' counts of tokens, before --shrink.
const (
	usualPrompt = 512
	usualAnswer = 128
	shortAnswer = 64
	history     = 2000
	longPrompt  = 4000
)

const perSecond = "tokens/s"

// pair starts a ring, and finds the builds a file in the same format.
func (b *bench) pair(ctx context.Context, quant model.Quant) (*ring, []llama, error) {
	builds, err := b.buildsFor(ctx, quant)
	if err != nil {
		return nil, nil, err
	}
	r, err := b.startRing(ctx, setup{quant: quant})
	return r, builds, err
}

// limit is the decode speed that the memory bandwidth allows, with so many tokens of context.
func (b *bench) limit(r *ring, depth int) float64 {
	var bytes int64
	for _, stage := range r.manifest.Stages {
		read := float64(stage.Shard.Bytes)
		if b.config.IsMixture() {
			read *= float64(stage.Layers.Cost(b.config)) / float64(stage.Layers.Stored(b.config))
		}
		bytes += int64(read) + int64(depth)*engine.CacheBytesPerToken(b.config, stage.Layers, r.manifest.Quant)
	}
	return b.bandwidth / float64(bytes)
}

// decoding times so many tokens from an empty context.
func (b *bench) decoding(r *ring, tokens int) side {
	return func(ctx context.Context) (float64, error) {
		answer, err := r.ask(ctx, b.request(1, tokens+1))
		return decodeSpeed(answer), err
	}
}

func (b *bench) decode(ctx context.Context) ([]Figure, error) {
	return b.decodeIn(ctx, model.Q8_0, "decode %d, no speculation", 1.25)
}

func (b *bench) decodeQ4(ctx context.Context) ([]Figure, error) {
	return b.decodeIn(ctx, model.Q4_0, "decode %d in q4_0", 1)
}

func (b *bench) decodeIn(ctx context.Context, quant model.Quant, name string, target float64) ([]Figure, error) {
	r, builds, err := b.pair(ctx, quant)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(usualAnswer)
	rivals := alone(builds, job{decode: tokens})
	ours, theirs, err := b.race(ctx, b.Rounds, rivals, b.decoding(r, tokens))
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf(name, tokens), Unit: perSecond, Gimbal: spread(ours[0]...), Limit: b.limit(r, tokens/2)}
	return f.beside(rivals, theirs, target), nil
}

// rpc has the rivals in three processes too, with no delay between them.
func (b *bench) rpc(ctx context.Context) ([]Figure, error) {
	r, builds, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(usualAnswer)
	rivals, note, err := b.overRPC(ctx, builds, tokens, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := b.race(ctx, b.slowRounds(), rivals, b.decoding(r, tokens))
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("decode %d in three processes", tokens), Unit: perSecond, Gimbal: spread(ours[0]...), Note: note}
	return f.beside(rivals, theirs, 0), nil
}

// prefilling times a prompt from the request to the first token.
func (b *bench) prefilling(r *ring, tokens int) side {
	return func(ctx context.Context) (float64, error) {
		answer, err := r.cold(ctx, b.request(tokens, 1))
		return float64(tokens) / answer.FirstToken.Seconds(), err
	}
}

func (b *bench) prefill(ctx context.Context) ([]Figure, error) {
	r, builds, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(usualPrompt)
	prefilling, rivals := b.prefilling(r, tokens), alone(builds, job{prefill: tokens})
	if _, err := prefilling(ctx); err != nil { // The rivals warm up on a whole prompt too.
		return nil, err
	}
	ours, theirs, err := b.race(ctx, b.Rounds, rivals, prefilling)
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("prefill %d", tokens), Unit: perSecond, Gimbal: spread(ours[0]...)}
	return f.beside(rivals, theirs, 1.25), nil
}

// atOnce sends so many requests together, and returns the time until the last has been answered.
func (b *bench) atOnce(ctx context.Context, r *ring, sessions, prompt, answer int) (time.Duration, error) {
	requests := make([]query.Request, sessions)
	for i := range requests {
		requests[i] = b.request(prompt, answer)
	}
	began := time.Now()
	var asking errgroup.Group
	for _, request := range requests {
		asking.Go(func() error {
			_, err := r.cold(ctx, request)
			return err
		})
	}
	err := asking.Wait()
	return time.Since(began), err
}

// sessions charges Gimbal for opening them too.
func (b *bench) sessions(ctx context.Context) ([]Figure, error) {
	const sessions = 16
	r, builds, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(shortAnswer)
	builds, note := having(builds, batchedProgram)
	var rivals []rival
	for _, l := range builds {
		rivals = append(rivals, rival{name: l.Name, measure: l.batched(sessions, tokens)})
	}
	ours, theirs, err := b.race(ctx, b.slowRounds(), rivals, func(ctx context.Context) (float64, error) {
		took, err := b.atOnce(ctx, r, sessions, 1, tokens)
		return float64(sessions*tokens) / took.Seconds(), err
	})
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("decode %d in %d sessions, in all", tokens, sessions), Unit: perSecond, Gimbal: spread(ours[0]...), Note: note}
	figures := f.beside(rivals, theirs, 0)
	for i, f := range figures {
		if f.Against == LlamaName {
			figures[i] = f.atLeast(3.2)
		}
	}
	return figures, nil
}

// longContext prefills once on each side, which is slow. So the rivals' rounds come together, in the middle of Gimbal's.
func (b *bench) longContext(ctx context.Context) ([]Figure, error) {
	r, builds, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	j := job{decode: b.tokens(shortAnswer), depth: b.tokens(longPrompt)}
	request := b.request(j.depth, j.decode+1)
	var ours []float64
	theirs := make([][]float64, len(builds))
	for round := range b.Rounds {
		b.progress("timing", round, b.Rounds)
		answer, err := r.ask(ctx, request)
		if err != nil {
			return nil, err
		}
		if ours = append(ours, decodeSpeed(answer)); round != (b.Rounds-1)/2 {
			continue
		}
		for i, l := range builds {
			if theirs[i], err = l.speeds(ctx, j, b.Rounds); err != nil {
				return nil, err
			}
		}
	}
	f := Figure{Name: fmt.Sprintf("decode %d after %d", j.decode, j.depth), Unit: perSecond, Gimbal: spread(ours...), Limit: b.limit(r, j.depth+j.decode/2)}
	return f.beside(alone(builds, j), theirs, 0), nil
}
