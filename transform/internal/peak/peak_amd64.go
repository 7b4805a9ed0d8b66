package peak

import "golang.org/x/sys/cpu"

// Run takes so many steps in AVX2, and returns how many operations that was: none if the CPU lacks it.
func Run(steps int) float64 {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return 0
	}
	const sums, lanes = 12, 4
	loop(steps)
	return float64(steps) * sums * lanes * 2
}

func loop(steps int)
