package corpus

import "slices"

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
	shuffle(shuffled, seed, 0)
	held := min(tenth(len(shuffled)), maxHeldOut, len(shuffled))
	return shuffled[held:], shuffled[:held:held]
}

// splitEnd holds out the last tenth.
func splitEnd(examples []Example) (train, heldOut []Example) {
	if len(examples) < 10 {
		return Split(examples, 0)
	}
	end := len(examples) - tenth(len(examples))
	return examples[:end:end], slices.Clone(examples[end:])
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
