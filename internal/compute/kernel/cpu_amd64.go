package kernel

import "golang.org/x/sys/cpu"

// Supported lists the tiers that this CPU can run, slowest first.
func Supported() []Tier {
	tiers := []Tier{Generic}
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA && hasF16C() {
		tiers = append(tiers, AVX2)
		if cpu.X86.HasAVX512F && cpu.X86.HasAVX512VNNI {
			tiers = append(tiers, AVX512)
		}
	}
	return tiers
}

// weightBias is added to quantised weights, since the instructions want one side unsigned.
const weightBias = 128

// tileCount is how many rows of activations the tier's assembly takes at a time.
func (t Tier) tileCount(format Format) int {
	switch {
	case t == AVX512:
		return 6
	case format.Quantised():
		return maxTileCount
	default:
		return 3
	}
}

// multiplyTile calls directly, since a function value would move args to the heap.
func (t Tier) multiplyTile(format Format, args *tile) {
	switch {
	case t == AVX512 && format == Q4:
		tileQ4AVX512(args)
	case t == AVX512 && format == Q8:
		tileQ8AVX512(args)
	case t == AVX512 && format == F16:
		tileF16AVX512(args)
	case t == AVX512:
		tileF32AVX512(args)
	case format == Q4:
		tileQ4AVX2(args)
	case format == Q8:
		tileQ8AVX2(args)
	case format == F16:
		tileF16AVX2(args)
	default:
		tileF32AVX2(args)
	}
}

// Relax spends a few dozen nanoseconds of a spin loop without disturbing a sibling thread.
func Relax()

// hasF16C is here because golang.org/x/sys/cpu does not report that feature.
func hasF16C() bool

//go:noescape
func quantiseInStepsVector(dst *Block, src *float32, blocks int)

//go:noescape
func tileQ4AVX2(args *tile)

//go:noescape
func tileQ8AVX2(args *tile)

//go:noescape
func tileF16AVX2(args *tile)

//go:noescape
func tileF32AVX2(args *tile)

//go:noescape
func tileQ4AVX512(args *tile)

//go:noescape
func tileQ8AVX512(args *tile)

//go:noescape
func tileF16AVX512(args *tile)

//go:noescape
func tileF32AVX512(args *tile)
