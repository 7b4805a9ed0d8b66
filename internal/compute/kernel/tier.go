// Package kernel holds the arithmetic of a transformer layer: matrix products over repacked
// weights, 8-bit quantisation, softmax, SwiGLU, RMS normalisation, and the residues of blind stages.
//
// Every routine has a plain Go twin, which defines its result and serves CPUs that have no
// assembly. The tiers of an architecture share one memory layout. Nothing here allocates or starts a goroutine, and
// a result never depends on how many rows are computed together.
package kernel

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
)

// Tier is an instruction set. Use only one that Supported lists.
type Tier uint8

// The tiers, from slowest to fastest on each architecture.
const (
	Generic Tier = iota // plain Go
	AVX2                // with FMA and F16C
	AVX512              // with VNNI
	NEON                // any 64-bit Arm
	DotProd             // NEON with SDOT
)

// String returns the name by which GIMBAL_CPU knows the tier.
func (t Tier) String() string {
	return [...]string{"generic", "avx2", "avx512", "neon", "dotprod"}[t]
}

var chosen = sync.OnceValues(func() (Tier, error) {
	return choose(os.Getenv("GIMBAL_CPU"), Supported(), Tier.selfCheck)
})

// Chosen returns the tier that GIMBAL_CPU names, or else the fastest one that this CPU has and
// that agrees with the Go twins. With an error it returns Generic.
func Chosen() (Tier, error) { return chosen() }

func choose(setting string, supported []Tier, check func(Tier) error) (Tier, error) {
	name := strings.ToLower(strings.TrimSpace(setting))
	if name == "" {
		for _, t := range slices.Backward(supported) {
			if check(t) == nil {
				return t, nil
			}
		}
		return Generic, nil
	}
	i := slices.IndexFunc(supported, func(t Tier) bool { return t.String() == name })
	if i < 0 {
		return Generic, fmt.Errorf("GIMBAL_CPU is %q, but this CPU runs only %v: name one of those, or unset it", setting, supported)
	}
	if err := check(supported[i]); err != nil {
		return Generic, fmt.Errorf("GIMBAL_CPU is %q, but that tier failed its self-check (%w): unset it", setting, err)
	}
	return supported[i], nil
}
