package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gimbal/gimbal/internal/net/wire"
)

func TestTheQueueServesWhatItCanAndTellsTheRestWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const extra, work = 7, 25 * time.Second
		q, began := newQueue(), time.Now()
		var served, atOnce, late atomic.Int32
		var all sync.WaitGroup
		for range maxAnswering + maxWaiting + extra {
			all.Go(func() {
				switch leave, err := q.enter(t.Context()); {
				case err == nil:
					served.Add(1)
					time.Sleep(work)
					leave()
				case wire.CodeOf(err) != wire.Busy || wire.AsRefusal(err).Retry() == 0:
					t.Errorf("got %v", err)
				case time.Since(began) == 0:
					atOnce.Add(1)
				case time.Since(began) == answerPatience:
					late.Add(1)
				}
			})
		}
		all.Wait()
		if served.Load() != 3*maxAnswering || atOnce.Load() != extra || late.Load() != maxWaiting-2*maxAnswering || len(q.present) != 0 {
			t.Errorf("%d were served, %d refused at once and %d late, and %d are left", served.Load(), atOnce.Load(), late.Load(), len(q.present))
		}
	})
}

func TestOnlyABusyEntryIsAskedAgainAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for refusal, want := range map[*wire.Refusal]int{
			wire.RefuseBusy(2*time.Second, "busy"): 3, wire.RefuseBusy(time.Hour, "busy"): 1, wire.Refuse(wire.Denied, "no"): 1,
		} {
			tries := 0
			if err := patiently(t.Context(), func() error { tries++; return refusal }); !errors.Is(err, refusal) || tries != want {
				t.Errorf("%v gave %v after %d tries, want %d", refusal, err, tries, want)
			}
		}
	})
}

func TestABurstSharesOneCallThatBeganAfterItAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, calls := newShared[int](), 0
		call := func(ctx context.Context) (int, error) {
			calls++
			time.Sleep(time.Second)
			return calls, ctx.Err()
		}
		var all sync.WaitGroup
		ask := func(patience time.Duration, want int) {
			all.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if got, err := s.do(ctx, call); got != want || (err != nil) != (want == 0) {
					t.Errorf("got call %d and %v, want call %d", got, err, want)
				}
			})
			synctest.Wait()
		}
		ask(time.Minute, 1)
		ask(time.Millisecond, 0) // It starts the second round, and leaves it to the others.
		for range 200 {
			ask(time.Minute, 2)
		}
		all.Wait()

		ask(time.Minute, 3)
		ask(time.Millisecond, 0) // No one is left for this round.
		if all.Wait(); calls != 3 {
			t.Errorf("there were %d calls", calls)
		}
		ask(time.Minute, 4)
		all.Wait()
	})
}
