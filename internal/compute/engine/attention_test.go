package engine

import (
	"math"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

// The queries are long, so that segments' peaks differ widely.
func TestSegmentsAddUpToOneSoftmax(t *testing.T) {
	eachTier(t, func(t *testing.T, pool *Pool) {
		const length = 2*segmentTokens + 70
		c := longConfig()
		s := randomStage(t, c, model.F32, pool)
		a, dim, batch := &s.pass.attention, c.HeadDim, []Span{{Cache: s.NewCache(), Count: length}}
		must(t, pinAll(batch))
		defer unpinAll(batch)
		s.pass.place(batch)
		a.plan(s.pass.tokens)
		queries := randomValues(1, length*c.Heads*dim)
		pool.tier.Scale(queries, queries, 4)
		got := a.compute(&s.weights.sublayers[0], [][]float32{queries, randomValues(2, length*c.KVHeads*dim), randomValues(3, length*c.KVHeads*dim)})
		for _, row := range []int{0, 70, segmentTokens - 1, segmentTokens, segmentTokens + 1, 2 * segmentTokens, length - 1} {
			for head := range c.KVHeads {
				for i := range a.sharing() {
					want := attendPlainly(a.placedFrom(head, row)[i*dim:][:dim], a.keys[head*dim:], a.values[head*dim:], c.KVHeads*dim, row+1)
					if e := relativeError(got[(row*c.Heads+head*a.sharing()+i)*dim:], want); !(e < 1e-5) {
						t.Errorf("row %d, KV head %d, query %d: the relative error is %.2g", row, head, i, e)
					}
				}
			}
		}
	})
}

func attendPlainly(query, keys, values []float32, stride, length int) (result []float32) {
	mixed, total := make([]float64, len(query)), 0.0
	for token := range length {
		score := 0.0
		for i, q := range query {
			score += float64(q) * float64(keys[token*stride+i])
		}
		total += math.Exp(score)
		for i := range mixed {
			mixed[i] += math.Exp(score) * float64(values[token*stride+i])
		}
	}
	for _, v := range mixed {
		result = append(result, float32(v/total))
	}
	return result
}

// The tape takes every token at once, which needs several waves.
func TestLongContextsDoNotDependOnChunks(t *testing.T) {
	c := longConfig()
	c.Heads, c.Width = 16, 128
	const length = 2*segmentTokens + 70
	input := randomValues(1, length*c.Width)
	tape, want := randomStage(t, c, model.Q8_0, newPool(t, 1)).NewTape(), slices.Clone(input)
	must(t, tape.Forward(want, []int{length}))
	if a := &tape.pass.attention; len(a.planWave(a.groups)) == 0 {
		t.Error("the tokens fit in one wave")
	}
	s := randomStage(t, c, model.Q8_0, newPool(t, 3))
	cache := s.NewCache()
	for _, count := range []int{segmentTokens - 3, 7, 1, segmentTokens - 6, 1, 1, 69} {
		must(t, s.Forward([]Span{{Cache: cache, Position: cache.Len(), Count: count}}, input[cache.Len()*c.Width:][:count*c.Width]))
	}
	wantSame(t, "in chunks", input, want)
}
