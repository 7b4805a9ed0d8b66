package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// nextTurn takes a chat's first turn as the cold one, though the next is a little longer.
func (b *bench) nextTurn(ctx context.Context) ([]Figure, error) {
	const reply, question = 32, 24
	r, err := b.startRing(ctx, setup{})
	if err != nil {
		return nil, err
	}
	var cold, warm []float64
	var note string
	for round := range b.slowRounds() {
		b.progress("timing", round, b.slowRounds())
		request := b.request(b.tokens(history-reply), b.tokens(reply))
		first, err := r.cold(ctx, request)
		if err != nil {
			return nil, err
		}
		request.Prompt, request.MaxTokens = slices.Concat(request.Prompt, first.Tokens, b.randomTokens(b.tokens(question))), 1
		next, err := r.ask(ctx, request)
		if err != nil {
			return nil, err
		}
		cold, warm = append(cold, first.FirstToken.Seconds()), append(warm, next.FirstToken.Seconds())
		note = fmt.Sprintf("%d of the next turn's %d tokens were cached", next.Cached, len(request.Prompt))
	}
	f := Figure{Name: fmt.Sprintf("first token after a history of %d", b.tokens(history)), Unit: "s", Gimbal: spread(warm...), Note: note}
	return []Figure{f.against("cold", cold).atMost(0.1)}, nil
}

func (b *bench) gap(ctx context.Context) ([]Figure, error) {
	r, err := b.startRing(ctx, setup{})
	if err != nil {
		return nil, err
	}
	var usual, longest, prefill []float64
	for round := range b.slowRounds() {
		b.progress("timing", round, b.slowRounds())
		alone, beside, took, err := b.gapsBesidePrefill(ctx, r)
		if err != nil {
			return nil, err
		}
		usual, longest = append(usual, spread(alone...).Median), append(longest, slices.Max(beside))
		prefill = append(prefill, float64(b.tokens(longPrompt))/took.Seconds())
	}
	f := Figure{
		Name: fmt.Sprintf("longest gap beside a prefill of %d", b.tokens(longPrompt)), Unit: "ms", Gimbal: spread(longest...),
		Note: fmt.Sprintf("the prefill ran at %.0f tokens/s", spread(prefill...).Median),
	}
	return []Figure{f.against("the usual gap", usual).atMost(15)}, nil
}

// gapsBesidePrefill returns the milliseconds between one session's tokens, alone and then while another prefills, and the prefill's time.
func (b *bench) gapsBesidePrefill(ctx context.Context, r *ring) (alone, beside []float64, took time.Duration, err error) {
	decode, long := b.request(1, b.config.Context-1), b.request(b.tokens(longPrompt), 1)
	decoding, finish := context.WithCancel(ctx)
	defer finish()
	var prefilling errgroup.Group
	prefilled := make(chan struct{})
	var last time.Time
	_, err = r.client.Generate(decoding, decode, func(int32) {
		now := time.Now()
		gap := 1000 * now.Sub(last).Seconds()
		switch {
		case last.IsZero() || decoding.Err() != nil:
		case len(alone) < b.tokens(shortAnswer):
			if alone = append(alone, gap); len(alone) == b.tokens(shortAnswer) {
				prefilling.Go(func() error {
					defer close(prefilled)
					answer, err := r.cold(ctx, long)
					took = answer.FirstToken
					return err
				})
			}
		default:
			beside = append(beside, gap)
			select {
			case <-prefilled:
				finish()
			default:
			}
		}
		last = now
	})
	if err := errors.Join(prefilling.Wait(), ctx.Err()); err != nil {
		return nil, nil, 0, err
	}
	if decoding.Err() == nil {
		return nil, nil, 0, errors.Join(errors.New("the decoding session ended before the prefill did"), err)
	}
	return alone, beside, took, nil
}
