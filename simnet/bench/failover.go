package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/node"
)

// failover adds a second holder to each stage, and times the pause when the one in use is killed or falls silent.
func (b *bench) failover(ctx context.Context) (figures []Figure, err error) {
	r, err := b.startRing(ctx, setup{})
	if err != nil {
		return nil, err
	}
	for stage := range stages {
		if err := r.join(ctx, swarm.Name(stage, 2), stage); err != nil {
			return nil, err
		}
	}
	for _, failure := range []string{"killed", "silent"} {
		for stage := range stages {
			b.progress("failing peers", len(figures), 2*stages)
			if err := r.waitServing(ctx, 4); err != nil {
				return figures, err
			}
			p, err := b.measurePause(ctx, r, stage, failure == "silent")
			if err != nil {
				return figures, err
			}
			figures = append(figures, Figure{
				Name: fmt.Sprintf("pause with stage %d %s", stage, failure), Unit: "s", Gimbal: spread(p.longest.Seconds()),
			}.against("its prefill", []float64{p.prefill.Seconds()}))
		}
	}
	return figures, nil
}

type pause struct {
	longest time.Duration
	// prefill is how long the tokens sent before the pause take to prefill, measured afterwards.
	prefill time.Duration
}

// measurePause kills the peer of a stage that an answer is using, or with freeze stops it without closing anything. It then restarts it.
func (b *bench) measurePause(ctx context.Context, r *ring, stage int, freeze bool) (pause, error) {
	const prompt, afterwards = 32, 5
	answering, finish := context.WithCancel(ctx)
	defer finish()
	var victim string
	var strikeErr error
	var striking sync.WaitGroup
	struck := make(chan struct{})
	striking.Go(func() {
		defer close(struck)
		victim, strikeErr = r.stopActivePeer(answering, stage, freeze)
	})
	var result pause
	var last time.Time
	sent, since, before := 0, 0, 0
	_, err := r.client.Generate(answering, b.request(prompt, b.config.Context), func(int32) {
		select {
		case <-struck:
			if gap := time.Since(last); sent > 0 && gap > result.longest {
				result.longest, before = gap, sent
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
	r.kill(victim)
	again, err := r.cold(ctx, b.request(prompt+before, 1))
	result.prefill = again.FirstToken
	return result, errors.Join(err, r.start(ctx, victim))
}

func (r *ring) stopActivePeer(ctx context.Context, stage int, freeze bool) (string, error) {
	// Status files lag, so the first look waits until they all describe this answer.
	for wait := time.Second; backoff.Sleep(ctx, wait, nil); wait = 100 * time.Millisecond {
		for name, cmd := range r.running {
			if status, err := node.ReadStatus(ctx, r.dir(name)); err != nil || status.Stage != stage || status.Sessions == 0 {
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
