package stage

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// summer is an engine of width 1, whose output at a position is the sum of the inputs so far.
type summer struct {
	engine.Runner
	live   atomic.Int64 // caches
	broken atomic.Bool
}

type sums struct {
	owner  *summer
	values []float32
}

func (c *sums) Len() int { return len(c.values) }
func (c *sums) Free()    { c.owner.live.Add(-1) }

func (*sums) Expect(int)          {}
func (*sums) Gaps() []model.Range { return nil }

func (*summer) Branches() bool        { return false }
func (*summer) Charge(tokens int) int { return engine.WholePages(tokens) }

func (e *summer) NewCache() engine.Cache {
	e.live.Add(1)
	return &sums{owner: e, values: make([]float32, 0, 4096)}
}

func (e *summer) Forward(batch []engine.Span, x []float32) error {
	if e.broken.Load() {
		return errors.New("broken")
	}
	for _, span := range batch {
		c := span.Cache.(*sums)
		c.values = c.values[:span.Position]
		for range span.Count {
			if len(c.values) > 0 {
				x[0] += c.values[len(c.values)-1]
			}
			c.values, x = append(c.values, x[0]), x[1:]
		}
	}
	return nil
}

func (e *summer) Logits(x, logits []float32) error {
	for i, v := range x {
		logits[2*i], logits[2*i+1] = v, -v
	}
	return nil
}

func (e *summer) Close() {}

func newSummer(t *testing.T, room int) (*Stage, *summer) {
	e := &summer{}
	s, err := New(e, model.Config{Width: 1, Vocab: 2}, 1, room)
	if err != nil {
		t.Fatal(err)
	}
	return s, e
}

func reserve(t *testing.T, s *Stage, tokens int, resume string, fill int) *Slot {
	t.Helper()
	slot, err := s.Reserve(tokens, resume, nil)
	if err == nil && fill > 0 {
		err = slot.Forward(0, make([]float32, fill))
	}
	if err != nil {
		t.Fatal(err)
	}
	return slot
}

func TestSessionsGetTheirOwnResultsHoweverTheyAreBatchedAndSliced(t *testing.T) {
	s, _ := newSummer(t, 1<<20)
	var sessions sync.WaitGroup
	for seed := range uint64(12) {
		slot := reserve(t, s, 4096, "", 0)
		sessions.Go(func() {
			defer slot.Release()
			random, head, unit := rand.New(rand.NewPCG(seed, 0)), s.NewHead(), float32(seed+1)
			for position := 0; position < 3000; {
				position -= random.IntN(min(position, 3) + 1)
				x := slices.Repeat([]float32{unit}, []int{1, 1, 5, 16, 17, 256}[random.IntN(6)])
				if err := slot.Forward(position, x); err != nil {
					t.Error(err)
					return
				}
				for _, got := range x {
					if position++; got != unit*float32(position) {
						t.Errorf("session %d has %v at position %d", seed, got, position)
						return
					}
				}
				if logits, err := head.Logits(x[:min(len(x), HeadRows)]); err != nil || logits[len(logits)-1] != -x[len(logits)/2-1] {
					t.Errorf("session %d has logits %v (%v)", seed, logits, err)
				}
			}
		})
	}
	sessions.Wait()
	if s.queue.decoders != 0 || len(s.queue.waiting) != 0 {
		t.Errorf("left behind: %+v", s.queue)
	}
}

func TestAStepOvertakesAPrefillWhichThenGoesOnInSlices(t *testing.T) {
	long, step := &job{span: engine.Span{Count: 128}, prefill: true}, &job{span: engine.Span{Count: 1}}
	q := queue{waiting: []*job{long, step}, decoders: 1, timings: timings{fastest: 6 * time.Millisecond, prefill: time.Millisecond}}
	want := func(j *job, tokens int) {
		t.Helper()
		if got := q.next(nil); !slices.Equal(got, []part{{j, tokens}}) {
			t.Fatalf("got %+v, and wanted %d tokens of %p", got, tokens, j)
		}
	}
	want(step, 1)
	q.waiting = append(q.waiting, step)
	want(long, 24)
	want(step, 1)
	q.timings.prefill = time.Second
	want(long, minSlice)
	q.decoders = 0
	want(long, 128)
}

func TestOnlyAConvoyWaitsLongForTheOtherSessions(t *testing.T) {
	s, _ := newSummer(t, 1<<20)
	now := time.Now()
	join := func(wait time.Duration) *Slot {
		slot := reserve(t, s, 8, "", 0)
		slot.Convoy(wait)
		slot.setDecoding(true)
		return slot
	}
	want := func(batchDelay time.Duration) {
		t.Helper()
		if got := s.queue.batchDelay(now); got != batchDelay {
			t.Errorf("got %s, want %s", got, batchDelay)
		}
	}
	s.queue.waiting = []*job{{}}
	join(time.Second)
	want(0)
	join(time.Second)
	want(time.Second)
	distant := join(0)
	want(stragglerWait)
	distant.Release()
	want(time.Second)
	s.queue.timedOut(now, time.Second)
	want(0)
	now = now.Add(time.Minute)
	want(time.Second)
}

func TestAFailedSliceEndsItsJob(t *testing.T) {
	s, e := newSummer(t, 1<<20)
	reserve(t, s, 64, "", 1)
	e.broken.Store(true)
	if err := reserve(t, s, 256, "", 0).Forward(0, make([]float32, 256)); err == nil || len(s.queue.waiting) > 0 {
		t.Errorf("got %v, with %d jobs waiting", err, len(s.queue.waiting))
	}
}

func TestKeptCachesAreResumedOnceAndGiveWayOldestFirst(t *testing.T) {
	s, e := newSummer(t, 4*engine.PageTokens)
	for _, key := range []string{"a", "b", "c"} {
		reserve(t, s, 2*engine.PageTokens, "", 10).Keep(key)
	}
	if free := s.Capacity().FreeTokens; free != 4*engine.PageTokens {
		t.Errorf("%d tokens are free", free)
	}
	b := reserve(t, s, 3*engine.PageTokens, "b", 0) // It leaves room for one kept page.
	if b.Len() != 10 || e.live.Load() != 2 {
		t.Fatalf("resumed %d tokens, with %d caches alive", b.Len(), e.live.Load())
	}
	if _, err := s.Reserve(2*engine.PageTokens, "c", nil); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
	b.Release()
	for key, want := range map[string]int{"a": 0, "b": 0, "c": 10} {
		slot := reserve(t, s, 20, key, 0)
		if slot.Len() != want {
			t.Errorf("%s has %d tokens", key, slot.Len())
		}
		slot.Release()
	}
	if e.live.Load() != 0 {
		t.Errorf("%d caches leaked", e.live.Load())
	}
}

func TestKeptCachesCountTowardsTheSessions(t *testing.T) {
	s, e := newSummer(t, 1<<20)
	for i := range 2 * MaxSessions {
		reserve(t, s, 8, "", 1).Keep(string(rune('a' + i)))
	}
	if reserve(t, s, 8, "", 1); e.live.Load() != MaxSessions {
		t.Errorf("%d caches are alive", e.live.Load())
	}
	if s.Close(); e.live.Load() != 1 {
		t.Errorf("%d caches outlived the stage", e.live.Load())
	}
}

func TestAStepAllocatesNothing(t *testing.T) {
	s, _ := newSummer(t, 1<<20)
	slot, head, x := reserve(t, s, 64, "", 1), s.NewHead(), make([]float32, 3)
	if n := testing.AllocsPerRun(100, func() {
		_, err := head.Logits(x)
		if err = errors.Join(err, slot.Forward(1, x)); err != nil {
			t.Fatal(err)
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTrainingTakesFirstTheMemoryThatCachesCannotUse(t *testing.T) {
	const page = engine.PageTokens
	s, _ := newSummer(t, 10*page)
	s.LimitRoom(4 * page)
	for range 2 {
		aside, err := s.SetAside(7 * page)
		if err != nil || s.Capacity().FreeTokens != 3*page {
			t.Fatalf("%d tokens are free (%v)", s.Capacity().FreeTokens, err)
		}
		if _, err := s.SetAside(4 * page); !errors.Is(err, ErrFull) {
			t.Errorf("got %v", err)
		}
		aside.Release()
	}
}

func TestBorrowedSlotsGiveAllTheirRoomToAnyOtherSession(t *testing.T) {
	s, e := newSummer(t, 128)
	recalled, free := 0, s.Capacity()
	borrow := func() (*Slot, error) { return s.Borrow(64, "", func() { recalled++ }) }
	first, errFirst := borrow()
	second, errSecond := borrow()
	if _, err := borrow(); errFirst != nil || errSecond != nil || !errors.Is(err, ErrFull) || s.Capacity() != free {
		t.Fatalf("borrowing gave %v, %v and %v, and left %+v", errFirst, errSecond, err, s.Capacity())
	}
	client := reserve(t, s, 64, "", 0)
	if _, err := borrow(); recalled != 2 || !errors.Is(err, ErrFull) {
		t.Fatalf("%d were recalled, and another got %v", recalled, err)
	}
	first.Release()
	second.Release()
	if got := s.Capacity(); got.FreeTokens != 64 || got.FreeSessions != MaxSessions-1 {
		t.Fatalf("one session left %+v", got)
	}
	if client.Release(); s.Capacity() != free || e.live.Load() != 0 {
		t.Fatalf("%+v is free, with %d caches", s.Capacity(), e.live.Load())
	}
}

type branching struct{ engine.Runner }

func (branching) Branches() bool { return true }

func TestARecalledSlotTakesNoMoreRoom(t *testing.T) {
	s, _ := newSummer(t, 4096)
	s.engine = branching{s.engine}
	free := s.Capacity()
	borrowed, err := s.Borrow(64, "", func() {})
	if err != nil {
		t.Fatal(err)
	}
	reserve(t, s, 64, "", 0).Release()
	borrowed.Branch()
	if borrowed.Release(); s.Capacity() != free {
		t.Errorf("%+v is free, of %+v", s.Capacity(), free)
	}
}
