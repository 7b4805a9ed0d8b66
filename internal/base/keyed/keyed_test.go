package keyed

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestALockHoldsUpOnlyItsOwnKeyAndOnlyUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lock[int]
		var all sync.WaitGroup
		began := time.Now()
		for i := range 6 {
			all.Go(func() {
				release, _ := l.Acquire(t.Context(), i%2)
				time.Sleep(time.Minute)
				release()
			})
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := l.Acquire(ctx, 0); !errors.Is(err, context.DeadlineExceeded) || !l.Busy() {
			t.Errorf("a key that is held gave %v", err)
		}
		if all.Wait(); time.Since(began) != 3*time.Minute || l.Busy() {
			t.Errorf("three turns at each of two keys took %s", time.Since(began))
		}
	})
}

func TestWorkersRunWhileTheirKeysAreWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		w, events := Workers[string]{}, make(chan string, 8)
		var running sync.WaitGroup
		keep := func(wanted []string, want ...string) {
			t.Helper()
			w.Keep(ctx, &running, wanted, func(ctx context.Context, key string) {
				events <- "+" + key
				<-ctx.Done()
				events <- "-" + key
			})
			synctest.Wait()
			var got []string
			for len(events) > 0 {
				got = append(got, <-events)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("keeping %v gave %v, want %v", wanted, got, want)
			}
		}
		keep([]string{"a", "b", "a"}, "+a", "+b")
		keep([]string{"b", "c"}, "+c", "-a")
		cancel()
		keep([]string{"d"}, "-b", "-c")
		running.Wait()
	})
}
