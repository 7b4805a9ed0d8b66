package conformance

import (
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

var quants = []model.Quant{model.F32, model.F16, model.Q8_0, model.Q4_0}

// limit is the relative error that rounding explains, in the tiny models. GPUs compute f32 shards partly in f16.
func (s subject) limit(quant model.Quant) float64 {
	switch {
	case quant == model.F32 && !s.onGPU():
		return 1e-5
	case quant == model.F32, quant == model.F16:
		return 0.01
	}
	return 0.07
}

func TestLogitsAreTransformers(t *testing.T) {
	eachSubject(t, func(t *testing.T, s subject) {
		for i, name := range testmodel.Names() {
			reference, err := testmodel.LoadReference(name)
			must(t, err)
			for j, quant := range quants {
				// A split stage takes each architecture and each format once. Lavapipe compiles shaders for each.
				pair := name + "/" + string(quant)
				if testing.Short() && pair != "llama/f32" && pair != "qwen3/q8_0" || s.layers > 0 && i != j {
					continue
				}
				t.Run(pair, func(t *testing.T) {
					first, second := tiny(t, name, quant)
					c, tokens := first.Config, reference.IDs
					logitsOn := func(s subject) []float32 {
						entry, logits := s.open(t, first), make([]float32, len(tokens)*c.Vocab)
						must(t, entry.Logits(statesOf(t, tokens, len(tokens)-4, c.Width, entry, s.open(t, second)), logits))
						return logits
					}
					got, limit := logitsOn(s), s.limit(quant)
					if quant == model.Q4_0 { // Its weights are far from transformers', so only the other engine is a close check.
						t.Logf("from the Go engine: %.2g", wantClose(t, "against the Go engine", got, logitsOn(goEngine), c.Vocab, limit))
						limit = 0.7
					}
					t.Logf("from transformers: %.2g", wantClose(t, "against transformers", got, reference.Logits, c.Vocab, limit))
				})
			}
		}
	})
}

func TestExtremeInputStaysInItsSession(t *testing.T) {
	_, shard := tiny(t, "llama", model.F32)
	width := shard.Config.Width
	honest := randomValues(1, 3*width)
	want := onePass(t, goEngine.open(t, shard), honest, width)
	eachSubject(t, func(t *testing.T, s subject) {
		r, limit := s.open(t, shard), s.limit(shard.Quant)
		for _, value := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.MaxFloat32, 1e5, 1e-44, 0} {
			x := slices.Concat(slices.Repeat([]float32{float32(value)}, 2*width), honest)
			bad, good := r.NewCache(), r.NewCache()
			must(t, r.Forward([]engine.Span{{Cache: bad, Count: 2}, {Cache: good, Count: 3}}, x))
			wantClose(t, "the session beside it", x[2*width:], want, width, limit)
			next := slices.Clone(honest[:width])
			must(t, r.Forward([]engine.Span{{Cache: bad, Position: 2, Count: 1}}, next))
			for _, got := range []float32{x[0], next[0]} {
				if finite := math.Abs(float64(got)) <= math.MaxFloat32; finite != (math.Abs(value) <= math.MaxFloat32) {
					t.Errorf("an input of %g gave %g, and the token after it %g", value, x[0], next[0])
				}
			}
			good.Free()
			wantClose(t, "a later session", onePass(t, r, honest, width), want, width, limit)
			bad.Free()
		}
	})
}

func TestBadCallsChangeNothing(t *testing.T) {
	first, second := tiny(t, "llama", model.F32)
	c := first.Config
	eachSubject(t, func(t *testing.T, s subject) {
		r, other := s.open(t, first), s.open(t, second)
		input := randomValues(1, 2*c.Width)
		x, cache := slices.Clone(input), r.NewCache()
		good := engine.Span{Cache: cache, Count: 1}
		for words, bad := range map[string]engine.Span{
			"needs a cache":     {Count: 1},
			"this stage's":      {Cache: other.NewCache(), Count: 1},
			"position 1 does":   {Cache: r.NewCache(), Position: 1, Count: 1},
			"position -1 does":  {Cache: r.NewCache(), Position: -1, Count: 1},
			"-1 tokens":         {Cache: r.NewCache(), Count: -1},
			"context of 512":    {Cache: r.NewCache(), Count: math.MaxInt},
			"twice":             good,
			"want 3 rows of 64": {Cache: r.NewCache(), Count: 2},
		} {
			wantError(t, r.Forward([]engine.Span{good, bad}, x), words)
			if cache.Len() != 0 || !slices.Equal(x, input) {
				t.Errorf("%s: the failed call left a trace", words)
			}
		}
		must(t, errors.Join(r.Forward(nil, nil), r.Logits(nil, nil)))
		wantError(t, r.Embed([]int32{0, int32(c.Vocab)}, x), "outside the vocabulary")
		wantError(t, r.Embed([]int32{0}, x), "hidden states")
		wantError(t, r.Logits(x, make([]float32, c.Vocab)), "logits")
		wantError(t, r.Logits(x[1:], make([]float32, c.Vocab)), "hidden states")
		wantError(t, other.Embed([]int32{0, 0}, x), "only the entry")
		wantError(t, other.Logits(x, make([]float32, 2*c.Vocab)), "only the entry")
	})
}

func TestFreeAndCloseDuringForward(t *testing.T) {
	shard, _ := tiny(t, "llama", model.F32)
	c := shard.Config
	input := randomValues(1, 80*c.Width)
	want := onePass(t, goEngine.open(t, shard), input, c.Width)
	eachSubject(t, func(t *testing.T, s subject) {
		r, passed := s.open(t, shard), make(chan struct{}, 1)
		cache := r.NewCache()
		var group sync.WaitGroup
		defer group.Wait()
		defer close(passed)
		group.Go(func() {
			for range 4 {
				<-passed
				cache.Free()
			}
			r.Close()
		})
		for {
			x := slices.Clone(input)
			err := r.Forward([]engine.Span{{Cache: cache, Count: 80}}, x)
			if errors.Is(err, engine.ErrClosed) {
				break
			}
			must(t, err)
			wantClose(t, "a call whose cache may have been freed", x, want, c.Width, s.limit(shard.Quant))
			select {
			case passed <- struct{}{}:
			default:
			}
		}
		group.Wait()
		wantError(t, r.Embed([]int32{1}, input[:c.Width]), "closed")
		wantError(t, r.Logits(input[:c.Width], make([]float32, c.Vocab)), "closed")
	})
}

// Sessions reserve whole pages, and must never find the room smaller than it was said to be.
func TestTheWholeRoomCanBeFilledAgainAndAgain(t *testing.T) {
	if testing.Short() {
		t.Skip("lavapipe would need a thousand passes")
	}
	_, shard := tiny(t, "llama", model.F32)
	width := shard.Config.Width
	input := randomValues(1, engine.PageTokens*width)
	want := onePass(t, goEngine.open(t, shard), input, width)
	eachSubject(t, func(t *testing.T, s subject) {
		r := s.open(t, shard)
		for range 2 {
			var batch []engine.Span
			for range room / engine.PageTokens {
				batch = append(batch, engine.Span{Cache: r.NewCache(), Count: engine.PageTokens})
			}
			x := slices.Repeat(input, len(batch))
			must(t, r.Forward(batch, x))
			wantClose(t, "a full room", x, slices.Repeat(want, len(batch)), width, s.limit(shard.Quant))
			if bounded, ok := r.(interface{ Room() int }); ok {
				more := engine.Span{Cache: batch[0].Cache, Position: engine.PageTokens, Count: 1}
				wantError(t, r.Forward([]engine.Span{more}, x[:width]), "is full")
				if bounded.Room() != room || more.Cache.Len() != engine.PageTokens {
					t.Errorf("the room is %d, and the cache holds %d", bounded.Room(), more.Cache.Len())
				}
			}
			for _, span := range batch {
				span.Cache.Free()
			}
		}
	})
}
