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

const (
	perSecond = "tokens/s"
	llamaName = "llama.cpp"
	rpcName   = "llama.cpp RPC"
)

// pair starts a ring, and finds llama.cpp a file in the same format.
func (b *bench) pair(ctx context.Context, quant model.Quant) (*ring, llama, error) {
	l, err := b.llamaFor(ctx, quant)
	if err != nil {
		return nil, l, err
	}
	r, err := b.startRing(ctx, setup{quant: quant})
	return r, l, err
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
	r, l, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(usualAnswer)
	rpc, setting, err := b.bestRPC(ctx, l, b.tokens(shortAnswer), 0)
	if err != nil {
		return nil, err
	}
	samples, err := b.inTurns(ctx, b.Rounds, b.decoding(r, tokens), l.alone(job{decode: tokens}), rpc)
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("decode %d, no speculation", tokens), Unit: perSecond, Gimbal: spread(samples[0]...), Limit: b.limit(r, tokens/2)}
	figures := []Figure{f.against(llamaName, samples[1]).atLeast(1.1)}
	if f.Limit, f.Note = 0, setting; rpc != nil {
		figures = append(figures, f.against(rpcName, samples[2]).atLeast(2.5))
	}
	return figures, nil
}

func (b *bench) decodeQ4(ctx context.Context) ([]Figure, error) {
	r, l, err := b.pair(ctx, model.Q4_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(usualAnswer)
	samples, err := b.inTurns(ctx, b.Rounds, b.decoding(r, tokens), l.alone(job{decode: tokens}))
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("decode %d in q4_0", tokens), Unit: perSecond, Gimbal: spread(samples[0]...), Limit: b.limit(r, tokens/2)}
	return []Figure{f.against(llamaName, samples[1]).atLeast(1)}, nil
}

// prefilling times a prompt from the request to the first token.
func (b *bench) prefilling(r *ring, tokens int) side {
	return func(ctx context.Context) (float64, error) {
		answer, err := r.cold(ctx, b.request(tokens, 1))
		return float64(tokens) / answer.FirstToken.Seconds(), err
	}
}

func (b *bench) prefill(ctx context.Context) ([]Figure, error) {
	r, l, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(usualPrompt)
	ours := b.prefilling(r, tokens)
	if _, err := ours(ctx); err != nil { // llama-bench warms up on a whole prompt.
		return nil, err
	}
	samples, err := b.inTurns(ctx, b.Rounds, ours, l.alone(job{prefill: tokens}))
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("prefill %d", tokens), Unit: perSecond, Gimbal: spread(samples[0]...)}
	return []Figure{f.against(llamaName, samples[1]).atLeast(2)}, nil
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
	r, l, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	tokens := b.tokens(shortAnswer)
	samples, err := b.inTurns(ctx, b.slowRounds(), func(ctx context.Context) (float64, error) {
		took, err := b.atOnce(ctx, r, sessions, 1, tokens)
		return float64(sessions*tokens) / took.Seconds(), err
	}, l.batched(sessions, tokens))
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("decode %d in %d sessions, in all", tokens, sessions), Unit: perSecond, Gimbal: spread(samples[0]...)}
	return []Figure{f.against("llama.cpp batched", samples[1]).atLeast(2.5)}, nil
}

// longContext prefills once on each side, which is slow. So llama.cpp's rounds come together, in the middle of Gimbal's.
func (b *bench) longContext(ctx context.Context) ([]Figure, error) {
	r, l, err := b.pair(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	j := job{decode: b.tokens(shortAnswer), depth: b.tokens(longPrompt)}
	request := b.request(j.depth, j.decode+1)
	var ours, theirs []float64
	for round := range b.Rounds {
		b.progress("timing", round, b.Rounds)
		answer, err := r.ask(ctx, request)
		if ours = append(ours, decodeSpeed(answer)); err == nil && l.bin != "" && round == (b.Rounds-1)/2 {
			theirs, err = l.speeds(ctx, j, b.Rounds)
		}
		if err != nil {
			return nil, err
		}
	}
	f := Figure{Name: fmt.Sprintf("decode %d after %d", j.decode, j.depth), Unit: perSecond, Gimbal: spread(ours...), Limit: b.limit(r, j.depth+j.decode/2)}
	return []Figure{f.against(llamaName, theirs)}, nil
}
