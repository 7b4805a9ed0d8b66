package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/query"
	"github.com/gimbal/gimbal/node"
)

// Work is how many tokens to prefill, and how many to decode from an empty context.
type Work struct{ Prefill, Decode int }

// Speeds are in tokens a second.
type Speeds struct{ Prefill, Decode float64 }

// request has random tokens, as llama-bench's do.
func request(c *client.Client, random *rand.Rand, prompt, answer int) query.Request {
	r := query.Request{Prompt: make([]int32, prompt), MaxTokens: answer}
	for i := range r.Prompt {
		r.Prompt[i] = random.Int32N(int32(c.Manifest.Config.Vocab))
	}
	return r
}

// Ring times the work as a client sees it: prefill from the request to the first token, and decode from the first token to the last.
func Ring(ctx context.Context, c *client.Client, random *rand.Rand, work Work) (Speeds, error) {
	prefill, err := c.Generate(ctx, request(c, random, work.Prefill, 1), func(int32) {})
	if err != nil {
		return Speeds{}, err
	}
	decode, err := c.Generate(ctx, request(c, random, 1, work.Decode+1), func(int32) {})
	return Speeds{
		Prefill: float64(work.Prefill) / prefill.FirstToken.Seconds(),
		Decode:  float64(len(decode.Tokens)-1) / (decode.Total - decode.FirstToken).Seconds(),
	}, err
}

// A Pause is the longest wait between two tokens of an answer in which a peer failed.
type Pause struct {
	Pause time.Duration
	// Prefill is how long the tokens sent before the pause take to prefill, measured afterwards.
	Prefill time.Duration
}

// Failover kills the peer of a stage that an answer is using, or with freeze stops it without closing anything. It then restarts it.
func (c *Cluster) Failover(ctx context.Context, asker *client.Client, random *rand.Rand, stage int, freeze bool) (Pause, error) {
	const prompt, afterwards = 32, 5
	answering, finish := context.WithCancel(ctx)
	defer finish()
	var victim string
	var strikeErr error
	var striking sync.WaitGroup
	struck := make(chan struct{})
	striking.Go(func() {
		defer close(struck)
		victim, strikeErr = c.strike(answering, stage, freeze)
	})
	var result Pause
	var last time.Time
	sent, since, before := 0, 0, 0
	_, err := asker.Generate(answering, request(asker, random, prompt, asker.Manifest.Config.Context), func(int32) {
		select {
		case <-struck:
			if gap := time.Since(last); sent > 0 && gap > result.Pause {
				result.Pause, before = gap, sent
			}
			if since++; since == afterwards {
				finish()
			}
		default:
		}
		last, sent = time.Now(), sent+1
	})
	finish()
	striking.Wait()
	if since < afterwards || strikeErr != nil {
		return result, errors.Join(errors.New("the answer ended before it had outlived a peer"), err, strikeErr)
	}
	c.kill(victim)
	again, err := asker.Generate(ctx, request(asker, random, prompt+before, 1), func(int32) {})
	result.Prefill = again.FirstToken
	return result, errors.Join(err, c.Start(ctx, victim))
}

func (c *Cluster) strike(ctx context.Context, stage int, freeze bool) (string, error) {
	// Status files lag, so the first look waits until they all describe this answer.
	for wait := time.Second; backoff.Sleep(ctx, wait, nil); wait = 100 * time.Millisecond {
		for name, cmd := range c.running {
			if status, err := node.ReadStatus(ctx, c.dir(name)); err != nil || status.Stage != stage || status.Sessions == 0 {
				continue
			}
			if freeze {
				return name, suspend(cmd.Process)
			}
			return name, cmd.Process.Kill()
		}
	}
	return "", ctx.Err()
}
