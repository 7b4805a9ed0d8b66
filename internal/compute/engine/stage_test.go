package engine

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

func onePass(t *testing.T, s *Stage, input []float32) []float32 {
	x := slices.Clone(input)
	must(t, s.Forward([]Span{{Cache: s.NewCache(), Count: len(x) / s.config.Width}}, x))
	return x
}

// Sessions advance by random amounts in shared batches. Some steps add NaN rows, as a rejected
// draft might, which the next step rolls back.
func TestBatchingChunkingAndRollbackEqualOnePass(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		for _, quant := range allQuants {
			c, random := oddConfig(), rand.New(rand.NewPCG(5, 6))
			s := randomStage(t, c, quant, pool)
			lengths := []int{passRows + 20, 2*PageTokens + 1, PageTokens, 3}
			var inputs, wants [][]float32
			var spans []Span
			for i, n := range lengths {
				inputs = append(inputs, randomValues(uint64(i), n*c.Width))
				wants = append(wants, onePass(t, s, inputs[i]))
				spans = append(spans, Span{Cache: s.NewCache()})
			}
			for spans[0].Position < lengths[0] {
				var x, want []float32
				for i := range spans {
					span := &spans[i]
					span.Count = min([]int{1, 1, 5, 70}[random.IntN(4)], lengths[i]-span.Position)
					x = append(x, inputs[i][span.Position*c.Width:][:span.Count*c.Width]...)
					want = append(want, wants[i][span.Position*c.Width:][:span.Count*c.Width]...)
				}
				must(t, s.Forward(spans, x))
				wantSame(t, string(quant), x, want)
				for i := range spans {
					spans[i].Position += spans[i].Count
					if got := spans[i].Cache.Len(); got != spans[i].Position {
						t.Fatalf("the cache holds %d tokens, want %d", got, spans[i].Position)
					}
				}
				draft := spans[random.IntN(len(spans))]
				draft.Count = 9
				must(t, s.Forward([]Span{draft}, slices.Repeat([]float32{float32(math.NaN())}, 9*c.Width)))
			}
		}
	})
}

func TestUnreadRowsChangeNeitherTheOthersNorTheCache(t *testing.T) {
	const tokens = passRows + 9
	c := oddConfig()
	s, input := randomStage(t, c, model.Q8_0, newPool(t, 2)), randomValues(1, tokens*c.Width)
	adapter, _ := randomAdapter(t, s, 1)
	for _, newCache := range []func() Cache{s.NewCache, adapter.NewCache} {
		want := slices.Clone(input)
		must(t, s.Forward([]Span{{Cache: newCache(), Count: tokens}}, want))
		for _, unread := range []int{5, passRows + 1, tokens} {
			x, cache, read := slices.Clone(input), newCache(), min(unread, tokens-2)*c.Width
			must(t, s.Forward([]Span{{Cache: cache, Count: tokens - 2, Unread: unread}}, x[:(tokens-2)*c.Width]))
			must(t, s.Forward([]Span{{Cache: cache, Position: tokens - 2, Count: 2}}, x[(tokens-2)*c.Width:]))
			if wantSame(t, "the rows that are read", x[read:], want[read:]); slices.Equal(x[read-c.Width:read], want[read-c.Width:read]) {
				t.Error("an unread row was finished")
			}
		}
	}
}

func TestThreadsAndSharingChangeNothing(t *testing.T) {
	c := oddConfig()
	input := randomValues(1, 40*c.Width)
	want := onePass(t, randomStage(t, c, model.Q8_0, newPool(t, 1)), input)
	pool := newPool(t, 4)
	stages := []*Stage{randomStage(t, c, model.Q8_0, pool), randomStage(t, c, model.Q8_0, pool)}
	var group sync.WaitGroup
	for i := range 4 {
		group.Go(func() {
			s, x := stages[i%2], slices.Clone(input)
			cache := s.NewCache()
			for position := range 40 {
				if err := s.Forward([]Span{{Cache: cache, Position: position, Count: 1}}, x[position*c.Width:][:c.Width]); err != nil {
					t.Error(err)
				}
			}
			if !slices.Equal(x, want) {
				t.Error("four threads and one disagree")
			}
		})
	}
	group.Wait()
}

func TestExtremeInputStaysInItsSession(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		c := oddConfig()
		honest := randomValues(1, 4*c.Width)
		for _, quant := range allQuants {
			s := randomStage(t, c, quant, pool)
			for _, value := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.MaxFloat32, 1e5, 1e-44, 0} {
				x := slices.Concat(slices.Repeat([]float32{float32(value)}, 2*c.Width), honest)
				must(t, s.Forward([]Span{{Cache: s.NewCache(), Count: 2}, {Cache: s.NewCache(), Count: 4}}, x))
				wantSame(t, "the other session", x[2*c.Width:], onePass(t, s, honest))
				logits := make([]float32, 2*c.Vocab)
				must(t, s.Logits(x[:2*c.Width], logits))
				finite := math.Abs(float64(slices.Max(logits))) < math.MaxFloat32
				if finite != (math.Abs(value) <= math.MaxFloat32) {
					t.Errorf("%s: an input of %g gave a logit of %g", quant, value, slices.Max(logits))
				}
			}
		}
	})
}

// Each step verifies a draft of five tokens and keeps one or two, so the cache goes back and forth over every page boundary.
func TestDecodingDoesNotAllocate(t *testing.T) {
	c, pool := longConfig(), newPool(t, 2)
	s := randomStage(t, c, model.Q8_0, pool)
	port := NewPort(randomValues(1, c.Width*c.Width), c.Width, model.Q8_0)
	x, logits, batch := make([]float32, 5*c.Width), make([]float32, 5*c.Vocab), []Span{{Cache: s.NewCache()}}
	tokens := []int32{7, 8, 9, 10, 11}
	step := func(position, count int) {
		batch[0].Position, batch[0].Count = position, count
		rows := x[:count*c.Width]
		must(t, s.Embed(tokens[:count], rows))
		must(t, s.Forward(batch, rows))
		port.Apply(pool, rows, rows)
		must(t, s.Logits(rows, logits[:count*c.Vocab]))
	}
	const start = segmentTokens - PageTokens - 8
	must(t, s.Forward([]Span{{Cache: batch[0].Cache, Count: start}}, randomValues(2, start*c.Width)))
	session := func() {
		for position := start; position < segmentTokens+8; position += 2 {
			step(position, 5)
			step(position+1, 1)
		}
	}
	if n := testing.AllocsPerRun(10, session); n != 0 {
		t.Errorf("%v allocations in a session", n)
	}
}

func TestCacheBytesPerTokenIsWhatACacheTakes(t *testing.T) {
	c := oddConfig()
	c.HeadDim = 32
	for quant, size := range map[model.Quant]int{model.F32: 4, model.Q8_0: 2} {
		want := 2 * c.Layers * c.KVHeads * c.HeadDim * size
		if got := CacheBytesPerToken(c, model.Range{End: c.Layers}, quant); got != int64(want) {
			t.Errorf("%s: %d bytes a token, want %d", quant, got, want)
		}
		s := randomStage(t, c, quant, newPool(t, 1))
		cache := s.NewCache()
		must(t, s.Forward([]Span{{Cache: cache, Count: 2 * PageTokens}}, make([]float32, 2*PageTokens*c.Width)))
		if got := len(slices.Concat(cache.(*pagedCache).tables[fullPages].pages...)); got != 2*PageTokens*want {
			t.Errorf("%s: two pages take %d bytes, want %d", quant, got, 2*PageTokens*want)
		}
	}
}

func TestFreeAndCloseDuringForward(t *testing.T) {
	c := oddConfig()
	s := randomStage(t, c, model.Q8_0, newPool(t, 2))
	input := randomValues(1, 80*c.Width)
	want, cache := onePass(t, s, input), s.NewCache()
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		for range 3 {
			for cache.Len() == 0 {
				runtime.Gosched()
			}
			cache.Free()
		}
		s.Close()
	})
	for {
		x := slices.Clone(input)
		if err := s.Forward([]Span{{Cache: cache, Count: 80}}, x); errors.Is(err, ErrClosed) {
			break
		}
		if !slices.Equal(x, want) {
			t.Error("freeing a cache disturbed the call that was using it")
		}
	}
	wantError(t, s.Embed([]int32{1}, input[:c.Width]), "closed")
	wantError(t, s.Logits(input[:c.Width], make([]float32, c.Vocab)), "closed")
}

func TestBadCallsChangeNothing(t *testing.T) {
	c, pool := oddConfig(), newPool(t, 1)
	s, other := randomStage(t, c, model.F32, pool), randomStage(t, c, model.F32, pool)
	input := randomValues(1, 2*c.Width)
	x, cache := slices.Clone(input), s.NewCache()
	good := Span{Cache: cache, Count: 1}
	for words, bad := range map[string]Span{
		"needs a cache":     {Cache: nil, Count: 1},
		"this stage's":      {Cache: other.NewCache(), Count: 1},
		"position 1 does":   {Cache: s.NewCache(), Position: 1, Count: 1},
		"position -1 does":  {Cache: s.NewCache(), Position: -1, Count: 1},
		"-1 tokens":         {Cache: s.NewCache(), Count: -1},
		"context of 512":    {Cache: s.NewCache(), Count: math.MaxInt},
		"twice":             good,
		"want 3 rows of 96": {Cache: s.NewCache(), Count: 2},
	} {
		wantError(t, s.Forward([]Span{good, bad}, x), words)
		if cache.Len() != 0 || !slices.Equal(x, input) {
			t.Errorf("%s: the failed call left a trace", words)
		}
	}
	wantError(t, s.Embed([]int32{0, 301}, x), "outside the vocabulary")
	wantError(t, s.Embed([]int32{-1, 0}, x), "outside the vocabulary")
	wantError(t, s.Embed([]int32{0}, x), "hidden states")
	wantError(t, s.Logits(x, make([]float32, c.Vocab)), "logits")
	wantError(t, s.Logits(x[1:], make([]float32, c.Vocab)), "hidden states")
}

func TestOpenNamesTheFaultyTensor(t *testing.T) {
	c, pool := oddConfig(), newPool(t, 1)
	c.Layers, c.Vocab, c.FFN = 2, 33, 32
	tensors := entryTensors(c, model.Q8_0)
	open := func(tensors []gguf.Info) error {
		_, err := openBytes(t, randomShard(t, tensors), c, model.Q8_0, pool)
		return err
	}
	for i, info := range tensors {
		name := `"` + info.Name + `"`
		wantError(t, open(slices.Delete(slices.Clone(tensors), i, i+1)), name+" is missing")
		changed := slices.Clone(tensors)
		changed[i].Cols += 32
		wantError(t, open(changed), name)
		changed[i] = info
		changed[i].Type = map[gguf.Type]gguf.Type{gguf.F32: gguf.F16, gguf.F16: gguf.F32, gguf.Q8_0: gguf.F16}[info.Type]
		wantError(t, open(changed), name)
	}
	wantError(t, open(append(tensors, gguf.Info{Name: "blk.2.attn_q.weight", Rows: 1, Cols: 1})), `"blk.2.attn_q.weight" has no place`)
}

func TestOpenRefusesBadFiles(t *testing.T) {
	c, pool := oddConfig(), newPool(t, 1)
	file := randomShard(t, entryTensors(c, model.F16))
	one, two := bytes.Repeat([]byte{0, 0, 0x80, 0x3f}, c.Width), bytes.Repeat([]byte{0, 0, 0, 0x40}, c.Width)
	for words, bad := range map[string][]byte{
		"empty":        {},
		"truncated":    file[:len(file)-100],
		"other than 1": bytes.Replace(file, one, two, 1),
	} {
		_, err := openBytes(t, bad, c, model.F16, pool)
		wantError(t, err, words)
	}
	_, err := openBytes(t, file, c, "q3", pool)
	wantError(t, err, "q3")
	_, err = Open(filepath.Join(t.TempDir(), "absent.gguf"), c, model.Range{End: 1}, model.F16, pool)
	wantError(t, err, "absent.gguf")
	pool.tierErr = errors.New("GIMBAL_CPU is wrong")
	_, err = openBytes(t, file, c, model.F16, pool)
	wantError(t, err, "GIMBAL_CPU")
}
