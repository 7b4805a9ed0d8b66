//go:build !amd64

package kernel

const hasLearnAssembly = false

const noLearnAssembly = "kernel: no assembly for training on this architecture"

func addVector(*float32, *float32, int)                               { panic(noLearnAssembly) }
func dotVector(*float32, *float32, int) float32                       { panic(noLearnAssembly) }
func pullVector(*float32, *float32, int, float32, float32)            { panic(noLearnAssembly) }
func softmaxBackwardVector(*float32, *float32, int, float32, float32) { panic(noLearnAssembly) }
func transposeVector(*float32, int, *float32, int, int)               { panic(noLearnAssembly) }
func peakVector(*float32, int) uint32                                 { panic(noLearnAssembly) }
func encodeHalvesVector(*byte, *float32, int, float32)                { panic(noLearnAssembly) }
func decodeHalvesVector(*float32, *byte, int, float32)                { panic(noLearnAssembly) }
func rotateHalvesVector(_, _, _, _ *float32, _ int, _ float32)        { panic(noLearnAssembly) }
func rotateNeighboursVector(_, _, _ *float32, _ int, _ float32)       { panic(noLearnAssembly) }
func skipVector(*float32, int, float32) int                           { panic(noLearnAssembly) }

func adamVector(*AdamFactors, *float32, *float32, *float32, *float32, int, float32) {
	panic(noLearnAssembly)
}
