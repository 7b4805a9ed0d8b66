package engine

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestPoolRunsEachChunkOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 5} {
		pool := newPool(t, threads)
		var callers sync.WaitGroup
		for caller := range 3 {
			callers.Go(func() {
				busy := make([]atomic.Bool, threads)
				for round := range 1000 {
					runs := make([]int, round%23)
					pool.run(jobFunc(func(chunk, worker int) {
						if busy[worker].Swap(true) {
							t.Errorf("two chunks at once have worker %d", worker)
						}
						runs[chunk]++
						if chunk == caller {
							runtime.Gosched()
						}
						busy[worker].Store(false)
					}), len(runs))
					if slices.ContainsFunc(runs, func(n int) bool { return n != 1 }) {
						t.Errorf("%d threads: the chunks ran %v times", threads, runs)
					}
					if caller == 0 && round == 900 {
						pool.Close()
					}
				}
			})
		}
		callers.Wait()
	}
}

// synctest.Wait returns only when every helper is blocked, and a chunk that waits for a helper
// which never wakes is a deadlock, which fails the test.
func TestHelpersParkAndWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, 3)
		for range 50 {
			var together sync.WaitGroup
			together.Add(3)
			pool.run(jobFunc(func(int, int) {
				together.Done()
				together.Wait()
			}), 3)
			synctest.Wait()
			if !pool.workers[1].parked.Load() || !pool.workers[2].parked.Load() {
				t.Fatal("an idle helper has not parked")
			}
		}
	})
}

func TestReadingLoadsEveryLineOnce(t *testing.T) {
	memory := make([]byte, 2*bandwidthChunk)
	for _, line := range []int{0, bandwidthChunk / cacheLine, len(memory)/cacheLine - 1} {
		memory[line*cacheLine] = 1
	}
	for _, streams := range []int{1, 2, 4, 8} {
		r := reading{memory: memory, streams: streams}
		newPool(t, 2).run(&r, 2)
		if got := r.sum.Load(); got != 3 {
			t.Errorf("%d streams met %d of 3 marked lines", streams, got)
		}
	}
}

func TestCallerDoesNotWaitForAbsentHelpers(t *testing.T) {
	pool := NewPool(4)
	pool.Close()
	var workers []int
	pool.run(jobFunc(func(_, worker int) { workers = append(workers, worker) }), 9)
	if !slices.Equal(workers, make([]int, 9)) {
		t.Errorf("the chunks ran on workers %v", workers)
	}
}
