package scenario

import (
	"slices"
	"sync"

	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// A notebook keeps what the holder of one stage sees of minibatches. Gradients come back in the order in which the states came.
type notebook struct {
	width int

	mu       sync.Mutex
	watching bool
	stage    int
	examples []attack.Example
	// complete counts the examples whose gradient has come.
	complete int
}

func (b *notebook) watch(stage int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watching, b.stage = true, stage
}

// take stops watching, and returns the examples that were learnt from.
func (b *notebook) take() []attack.Example {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.examples[:b.complete]
	b.watching, b.examples, b.complete = false, nil, 0
	return taken
}

func (b *notebook) hooks(stage int) node.Hooks {
	return node.Hooks{WrapTraining: func(back bool, lengths []int, x []float32, run func() error) error {
		before := slices.Clone(x)
		err := run()
		if err == nil {
			b.note(stage, back, lengths, dense.Of(b.width, before), dense.Of(b.width, slices.Clone(x)))
		}
		return err
	}}
}

func (b *notebook) note(stage int, back bool, lengths []int, before, after dense.Matrix) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.watching || stage != b.stage {
		return
	}
	first := 0
	for _, length := range lengths {
		came, left := before.Slice(first, first+length), after.Slice(first, first+length)
		if first += length; !back {
			b.examples = append(b.examples, attack.Example{In: attack.Flow{States: came}, Out: attack.Flow{States: left}})
			continue
		}
		b.examples[b.complete].Out.Gradient, b.examples[b.complete].In.Gradient = came, left
		b.complete++
	}
}
