package client

import (
	"context"
	"sync"

	"github.com/ipfs/go-cid"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// So many examples keep every stage busy, and leave room at the entry for others' answers.
const scoredAtOnce = 4

// Score sums how well a version, or with no CID the base model, predicts the examples' targets. Each token is paid for as a prompt's is.
// progress is told how many examples are done.
func (c *Client) Score(ctx context.Context, version cid.Cid, examples []corpus.Example, progress func(done int)) (total query.Score, err error) {
	var mu sync.Mutex
	var done int
	scoring, ctx := errgroup.WithContext(ctx)
	scoring.SetLimit(scoredAtOnce)
	for i := 0; i < len(examples) && ctx.Err() == nil; i++ {
		scoring.Go(func() error {
			score, err := c.score(ctx, version, examples[i])
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			total.Add(score)
			done++
			progress(done)
			return nil
		})
	}
	if err = scoring.Wait(); err == nil && done < len(examples) {
		err = context.Cause(ctx)
	}
	return total, err
}

func (c *Client) score(ctx context.Context, version cid.Cid, example corpus.Example) (query.Score, error) {
	request := query.Request{Prompt: example.Tokens, MaxTokens: 1, Version: version, Scored: make(query.Marks, len(example.Tokens))}
	for i, learn := range example.Learn {
		if learn {
			request.Scored[i] = 1
		}
	}
	answer, err := c.Generate(ctx, request, func(int32) {})
	if err != nil {
		return query.Score{}, err
	}
	// The bounds are far beyond any true score, and keep the sums finite.
	if s := answer.Score; s == nil || s.Tokens != request.Scored.Count() || s.Right < 0 || s.Right > s.Tokens || s.Variance < 0 || max(s.Variance, s.Loss, -s.Loss) > 1e40 {
		return query.Score{}, wire.Refuse(wire.Failed, "the entry sent a score that cannot be this text's")
	}
	return *answer.Score, nil
}
