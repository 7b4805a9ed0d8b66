package engine

import (
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/model"
)

func (s *pageStore) count() (inUse, spare int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mapped - len(s.spare), len(s.spare)
}

func wantPages(t *testing.T, when string, s *Stage, inUse, spare int) {
	t.Helper()
	if gotInUse, gotSpare := s.pages[fullPages].count(); gotInUse != inUse || gotSpare != spare {
		t.Errorf("%s: %d pages are in use and %d spare, want %d and %d", when, gotInUse, gotSpare, inUse, spare)
	}
}

func advance(t *testing.T, s *Stage, cache Cache, position, count int) {
	must(t, s.Forward([]Span{{Cache: cache, Position: position, Count: count}}, make([]float32, count*s.config.Width)))
}

func TestPagesGoBack(t *testing.T) {
	s := randomStage(t, longConfig(), model.Q8_0, newPool(t, 1))
	s.pages[fullPages].maxSpare = 2
	first, second := s.NewCache(), s.NewCache()
	advance(t, s, first, 0, 4*PageTokens+1)
	wantPages(t, "after a prompt", s, 5, 0)
	advance(t, s, first, 4*PageTokens-1, 1)
	wantPages(t, "after a rollback", s, 4, 1)
	wantError(t, pinAll([]Span{{Cache: first, Position: 4 * PageTokens, Count: 1}, {Cache: second, Position: 1, Count: 0}}), "position 1")
	wantPages(t, "after a refusal", s, 4, 1)
	advance(t, s, second, 0, 1)
	first.Free()
	wantPages(t, "after Free", s, 1, 2)
	must(t, s.NewTape().Forward(make([]float32, s.config.Width), []int{1}))
	wantPages(t, "after a tape", s, 1, 2)
	s.Close()
	wantPages(t, "after Close", s, 1, 0)
	second.Free()
	wantPages(t, "at the end", s, 0, 0)
}

func TestADroppedCacheGivesItsPagesBack(t *testing.T) {
	s := randomStage(t, longConfig(), model.Q8_0, newPool(t, 1))
	advance(t, s, s.NewCache(), 0, 2*PageTokens)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		runtime.GC()
		if inUse, _ := s.pages[fullPages].count(); inUse == 0 {
			break
		}
	}
	wantPages(t, "after collection", s, 0, 2)
}

func TestFreeWaitsForThePassThatHoldsThePages(t *testing.T) {
	s := randomStage(t, longConfig(), model.Q8_0, newPool(t, 1))
	batch := []Span{{Cache: s.NewCache(), Count: 1}}
	must(t, pinAll(batch))
	batch[0].Cache.Free()
	wantPages(t, "during the pass", s, 1, 0)
	unpinAll(batch)
	wantPages(t, "after it", s, 0, 1)
	if held := batch[0].Cache.Len(); held != 0 {
		t.Errorf("the freed cache holds %d tokens", held)
	}
}

func TestAReusedPageShowsNothingOfItsLastSession(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		s := randomStage(t, longConfig(), model.Q8_0, pool)
		input := randomValues(1, (PageTokens+3)*s.config.Width)
		want, last := onePass(t, s, input), s.NewCache()
		must(t, s.Forward([]Span{{Cache: last, Count: 2 * PageTokens}}, slices.Repeat([]float32{float32(math.NaN())}, 2*PageTokens*s.config.Width)))
		last.Free()
		wantSame(t, "the next session", onePass(t, s, input), want)
	})
}

func TestCachesAndPortsStayOffTheHeap(t *testing.T) {
	c, matrix := longConfig(), make([]float32, 1024*1024)
	s := randomStage(t, c, model.F32, newPool(t, 1))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	batch := []Span{{Cache: s.NewCache(), Count: c.Context}}
	must(t, pinAll(batch))
	unpinAll(batch)
	NewPort(matrix, 1024, model.F32).Erase()
	runtime.ReadMemStats(&after)
	batch[0].Cache.Free()
	if taken := after.TotalAlloc - before.TotalAlloc; taken > 1<<20 {
		t.Errorf("a cache of %d bytes and a port of %d took %d from the heap", s.layout.cacheBytes(c.Context), 4*len(matrix), taken)
	}
}
