package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/node"
)

// awaitRefreshing waits until a refresh is in progress, or until none is. A holder that takes part in one has more than one file.
func (r *ring) awaitRefreshing(ctx context.Context, want bool) error {
	waiting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for backoff.Sleep(waiting, 5*time.Millisecond, nil) {
		refreshing := false
		for name := range r.running {
			files, _ := os.ReadDir(folder.Dir(r.dir(name)).Path(folder.Shares)) // Only a seat has them.
			refreshing = refreshing || len(files) > 1
		}
		if refreshing == want {
			return nil
		}
	}
	return fmt.Errorf("waiting for a refresh to begin or end: %w", waiting.Err())
}

// refresh times an idle ring from the first holder's seed until the last has erased its old share.
func (b *bench) refresh(ctx context.Context) ([]Figure, error) {
	period := 8 * time.Second / time.Duration(min(b.Shrink, 8))
	r, err := b.startRing(ctx, setup{blind: true, entryFlags: []string{"--rotate", period.String()}})
	if err != nil {
		return nil, err
	}
	if err := r.awaitRefreshing(ctx, false); err != nil {
		return nil, err
	}
	var cpu split
	timed := r.metered(func(ctx context.Context) (float64, error) {
		began := time.Now()
		err := r.awaitRefreshing(ctx, false)
		return time.Since(began).Seconds(), err
	}, &cpu)
	rounds := (b.slowRounds() + 1) / 2 // The timer rests for long after each.
	samples, err := b.inTurns(ctx, rounds, func(ctx context.Context) (float64, error) {
		if err := r.awaitRefreshing(ctx, true); err != nil {
			return 0, err
		}
		return timed(ctx)
	})
	if err != nil {
		return nil, err
	}
	return []Figure{{
		Name: "a refresh", Unit: "s", Gimbal: spread(samples[0]...),
		Note: fmt.Sprintf("each holder writes and checks %.0f MB, and all the peers spend %.2f s of processor time", float64(r.shareBytes())/megabyte, cpu.all/float64(rounds)),
	}}, nil
}

// seatFailover gives a seat a second holder, and times the pause when the one in use is killed.
func (b *bench) seatFailover(ctx context.Context) (figures []Figure, err error) {
	r, err := b.startRing(ctx, setup{blind: true})
	if err != nil {
		return nil, err
	}
	stage := r.manifest.SeatStage(manifest.Seat{Number: 1})
	if err := r.join(ctx, r.name(stage, 2), stage); err != nil {
		return nil, err
	}
	for _, depth := range []int{b.tokens(shortAnswer / 2), b.tokens(history)} {
		// Later rounds find the prompt in the cache.
		request, usual := b.request(depth, max(b.config.Context-depth, 1)), []float64{}
		samples, err := b.inTurns(ctx, b.slowRounds(), func(ctx context.Context) (float64, error) {
			gaps, err := r.gapsAroundKill(ctx, request, stage)
			if err != nil {
				return 0, err
			}
			before := spread(gaps[:tokensAroundKill]...).Median
			usual = append(usual, before)
			return slices.Max(gaps[tokensAroundKill:]) - before, nil
		})
		if err != nil {
			return figures, err
		}
		figures = append(figures, Figure{
			Name: fmt.Sprintf("pause with a seat's holder killed, after %d", depth), Unit: "ms", Gimbal: spread(samples[0]...),
			Note: fmt.Sprintf("the longest gap between tokens after the kill, less the usual %.0f ms", spread(usual...).Median),
		}.atMost(100))
	}
	return figures, nil
}

const tokensAroundKill = 8

// gapsAroundKill returns the milliseconds between an answer's tokens. After the first few, it kills a holder of the seat, which it then restarts.
// The entry may change holders at any product, so this is repeated until the entry has lost a product with the victim.
func (r *ring) gapsAroundKill(ctx context.Context, request query.Request, stage int) ([]float64, error) {
	const tries = 20
	for range tries {
		before, err := r.failoversOnceUsed(ctx, stage, 2)
		if err != nil {
			return nil, err
		}
		victim := r.name(stage, 1+r.kills%2) // The entry prefers the one that did not fail last.
		r.kills++
		gaps, err := r.killDuring(ctx, request, r.running[victim])
		if r.kill(victim); err != nil {
			return nil, err
		}
		after, err := r.failoversOnceUsed(ctx, stage, 1)
		if err := errors.Join(err, r.start(ctx, victim)); err != nil {
			return nil, err
		}
		if after > before {
			return gaps, nil
		}
	}
	return nil, fmt.Errorf("in %d tries, no holder was killed in the middle of a product", tries)
}

// killDuring ends the answer once it has outlived the victim by some tokens.
func (r *ring) killDuring(ctx context.Context, request query.Request, victim *process) (gaps []float64, err error) {
	answering, finish := context.WithCancel(ctx)
	defer finish()
	var last time.Time
	outlived := 0
	_, err = r.client.Generate(answering, request, func(int32) {
		now := time.Now()
		if !last.IsZero() {
			gaps = append(gaps, 1000*now.Sub(last).Seconds())
		}
		if last = now; len(gaps) == tokensAroundKill {
			_ = victim.Process.Kill() // If it has ended already, the entry counts no failover.
		} else if len(gaps) > tokensAroundKill && victim.hasEnded() {
			if outlived++; outlived == tokensAroundKill {
				finish()
			}
		}
	})
	if outlived >= tokensAroundKill || err == nil && len(gaps) > tokensAroundKill {
		return gaps, nil
	}
	return nil, errors.Join(errors.New("the answer ended before it had outlived a holder; raise --shrink if the model's context is short"), err)
}

// failoversOnceUsed waits until the entry uses just so many holders of a seat, and returns its count of failovers.
func (r *ring) failoversOnceUsed(ctx context.Context, stage, holders int) (failovers int64, err error) {
	since := time.Now()
	err = r.await(ctx, r.name(0, 1), func(s node.Status) bool {
		failovers = s.Failovers
		others := func(h node.HolderStatus) bool { return h.Stage != stage || h.Unused != "" }
		return s.Updated.After(since) && len(slices.DeleteFunc(s.Holders, others)) == holders
	})
	return failovers, errors.Join(err, r.awaitRefreshing(ctx, false))
}
