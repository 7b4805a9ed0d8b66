package attacker

import (
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A Front is all of a model that comes before some stage. It gives the states that arrive there, in that stage's basis.
type Front interface {
	// Forward returns a state for each token of a prompt.
	Forward(prompt []int32) (dense.Matrix, error)
	// After returns the state of each of the tokens, if it alone came next after the prefix.
	After(prefix, tokens []int32) (dense.Matrix, error)
}

// branchesAtOnce is how many continuations of a prefix are computed together.
const branchesAtOnce = 128

// NewFront runs the first stages of a model, and the bridge after each. It is for one goroutine.
func NewFront(p Pipeline) Front { return &front{pipeline: p} }

type front struct {
	pipeline Pipeline
	branches []branch
}

// A branch keeps its caches between calls, so a prefix that grows by a token costs only that token.
type branch struct {
	tokens []int32
	caches []engine.Cache // for each shard
}

func (f *front) Forward(prompt []int32) (dense.Matrix, error) { return f.pipeline.Forward(prompt) }

func (f *front) After(prefix, tokens []int32) (dense.Matrix, error) {
	states := dense.New(len(tokens), f.pipeline.Shards[0].Config.Width)
	for first := 0; first < len(tokens); first += branchesAtOnce {
		end := min(first+branchesAtOnce, len(tokens))
		if err := f.extend(prefix, tokens[first:end], states.Slice(first, end)); err != nil {
			f.branches = nil
			return states, err
		}
	}
	return states, nil
}

func (f *front) extend(prefix, tokens []int32, states dense.Matrix) error {
	var fed []int32
	spans := make([]engine.Span, len(tokens))
	for i, token := range tokens {
		b, kept := f.branch(i), 0
		for kept < min(len(prefix), len(b.tokens)) && b.tokens[kept] == prefix[kept] {
			kept++
		}
		b.tokens = append(slices.Clone(prefix), token)
		fed, spans[i] = append(fed, b.tokens[kept:]...), engine.Span{Position: kept, Count: len(b.tokens) - kept}
	}
	x, err := f.pipeline.Shards[0].Embed(fed)
	for stage := 0; stage < len(f.pipeline.Shards) && err == nil; stage++ {
		for i := range spans {
			spans[i].Cache = f.branches[i].caches[stage]
		}
		err = f.pipeline.Shards[stage].Engine.Forward(spans, x.Data)
		x = dense.Mul(x, f.pipeline.Bridges[stage])
	}
	end := 0
	for i, span := range spans {
		end += span.Count
		copy(states.Row(i), x.Row(end-1))
	}
	return err
}

func (f *front) branch(i int) *branch {
	if i == len(f.branches) {
		f.branches = append(f.branches, branch{})
		for _, shard := range f.pipeline.Shards {
			f.branches[i].caches = append(f.branches[i].caches, shard.newCache())
		}
	}
	return &f.branches[i]
}
