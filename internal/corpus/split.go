package corpus

import (
	"math/rand/v2"
	"slices"
)

const maxHeldOut = 64

// Split shuffles what Read returned, and holds out a tenth: at least 1 example, and at most 64.
// Of a single example, it holds out the last tenth of the targets.
func Split(examples []Example, seed uint64) (train, heldOut []Example) {
	if len(examples) == 1 {
		return splitTargets(examples[0])
	}
	shuffled := slices.Clone(examples)
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	held := min(tenth(len(shuffled)), maxHeldOut, len(shuffled))
	return shuffled[held:], shuffled[:held:held]
}

func splitTargets(e Example) (train, heldOut []Example) {
	targets := e.targets()
	if len(targets) < 2 {
		return []Example{e}, nil
	}
	end := targets[len(targets)-tenth(len(targets))-1] + 1
	rest := Example{e.Tokens, append(make([]bool, end), e.Learn[end:]...)}
	return []Example{{e.Tokens[:end], e.Learn[:end]}}, []Example{rest}
}

func tenth(n int) int { return max(n/10, 1) }
