package corpus

import (
	"math/rand/v2"
	"slices"
)

const maxHeldOut = 64

// Split shuffles what Read returned, and holds out a tenth, of at most 64 examples.
// Of fewer than ten, it holds out the last tenth of the longest one's targets.
func Split(examples []Example, seed uint64) (train, heldOut []Example) {
	if len(examples) > 0 && len(examples) < 10 {
		longest := 0
		for i, e := range examples {
			if len(e.targets()) >= len(examples[longest].targets()) {
				longest = i
			}
		}
		if kept, held := splitTargets(examples[longest]); len(held) > 0 {
			return slices.Concat(examples[:longest], kept, examples[longest+1:]), held
		}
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
