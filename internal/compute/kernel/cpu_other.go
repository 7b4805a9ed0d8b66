//go:build !amd64 && !arm64

package kernel

import (
	"sync/atomic"

	"github.com/x448/float16"
)

// weightBias is added to quantised weights where instructions want one side unsigned.
const weightBias = 0

// Supported lists the tiers that this CPU can run, slowest first.
func Supported() []Tier { return []Tier{Generic} }

// Relax spends a few dozen nanoseconds of a spin loop.
func Relax() {
	var idle atomic.Int32
	for idle.Add(1) < 8 {
		continue
	}
}

// Generic reaches none of what follows.

const noAssembly = "kernel: no assembly for this architecture"

func (Tier) tileCount(Format) int                    { panic(noAssembly) }
func (Tier) multiplyTile(Format, *tile)              { panic(noAssembly) }
func quantiseVector(*Block, *float32, int)           { panic(noAssembly) }
func quantiseInStepsVector(*Block, *float32, int)    { panic(noAssembly) }
func sumSquaresVector(*float32, int) float32         { panic(noAssembly) }
func scaleVector(*float32, *float32, int, float32)   { panic(noAssembly) }
func swigluVector(*float32, *float32, int)           { panic(noAssembly) }
func softmaxVector(*float32, int) (float32, float32) { panic(noAssembly) }
func halveVector(*float16.Float16, *float32, int)    { panic(noAssembly) }

func swigluBackwardVector(*float32, *float32, *float32, int) { panic(noAssembly) }

func (Tier) dots(*residueTile)                                 { panic(noAssembly) }
func (Tier) addStack(*residueTile)                             { panic(noAssembly) }
func reduceVector(*byte, *int32, int, int32)                   { panic(noAssembly) }
func addResiduesVector(*byte, *byte, *byte, int, int32)        { panic(noAssembly) }
func topVector(*byte, int, byte) byte                          { panic(noAssembly) }
func siftVector(*byte, *byte, int, int32, *sieve) int          { panic(noAssembly) }
func combineVector(*int32, int, *Term, int, float64, float64)  { panic(noAssembly) }
func wideSquaresVector(*[squareLanes]float64, *float32, int)   { panic(noAssembly) }
func roundVector(*int32, *float32, int, float64) int64         { panic(noAssembly) }
func addScaledVector(*float32, *int32, *float32, int, float64) { panic(noAssembly) }
