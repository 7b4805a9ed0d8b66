package attack

import (
	"slices"
	"sync"

	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A trainingRecorder keeps what the holder of one stage sees of minibatches. Gradients come back in the order in which the states came.
type trainingRecorder struct {
	width int

	mu       sync.Mutex
	watching bool
	stage    int
	examples []attacker.Example
	// complete counts the examples whose gradient has come.
	complete int
}

func (b *trainingRecorder) watch(stage int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watching, b.stage = true, stage
}

// take stops watching, and returns the examples that were learnt from.
func (b *trainingRecorder) take() []attacker.Example {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.examples[:b.complete]
	b.watching, b.examples, b.complete = false, nil, 0
	return taken
}

func (b *trainingRecorder) hooks(stage int) node.Hooks {
	return node.Hooks{WrapTraining: func(back bool, lengths []int, x []float32, run func() error) error {
		before := slices.Clone(x)
		err := run()
		if err == nil {
			b.note(stage, back, lengths, dense.Of(b.width, before), dense.Of(b.width, slices.Clone(x)))
		}
		return err
	}}
}

func (b *trainingRecorder) note(stage int, back bool, lengths []int, before, after dense.Matrix) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.watching || stage != b.stage {
		return
	}
	first := 0
	for _, length := range lengths {
		came, left := before.Slice(first, first+length), after.Slice(first, first+length)
		if first += length; !back {
			b.examples = append(b.examples, attacker.Example{In: attacker.Flow{States: came}, Out: attacker.Flow{States: left}})
			continue
		}
		b.examples[b.complete].Out.Gradient, b.examples[b.complete].In.Gradient = came, left
		b.complete++
	}
}
