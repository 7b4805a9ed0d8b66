package kernel

import "golang.org/x/sys/cpu"

// Supported lists the tiers that this CPU can run, slowest first.
func Supported() []Tier {
	if cpu.ARM64.HasASIMDDP {
		return []Tier{Generic, NEON, DotProd}
	}
	return []Tier{Generic, NEON}
}

// weightBias is zero, since the instructions multiply signed bytes.
const weightBias = 0

// tileCount is how many rows of activations the tier's assembly takes at a time.
func (Tier) tileCount(format Format) int {
	if format.Quantised() {
		return maxTileCount
	}
	return 3
}

// multiplyTile calls directly, since a function value would move args to the heap.
func (t Tier) multiplyTile(format Format, args *tile) {
	switch {
	case t == DotProd && format == Q4:
		tileQ4DotProd(args)
	case t == DotProd && format == Q8:
		tileQ8DotProd(args)
	case format == Q4:
		tileQ4NEON(args)
	case format == Q8:
		tileQ8NEON(args)
	case format == F16:
		tileF16NEON(args)
	default:
		tileF32NEON(args)
	}
}

func quantiseInStepsVector(*Block, *float32, int) { panic("kernel: only AVX2 has steps") }

// Relax spends a few dozen nanoseconds of a spin loop.
func Relax()

//go:noescape
func tileQ4DotProd(args *tile)

//go:noescape
func tileQ8DotProd(args *tile)

//go:noescape
func tileQ4NEON(args *tile)

//go:noescape
func tileQ8NEON(args *tile)

//go:noescape
func tileF16NEON(args *tile)

//go:noescape
func tileF32NEON(args *tile)
