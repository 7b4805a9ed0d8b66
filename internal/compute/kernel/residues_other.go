//go:build !amd64

package kernel

const noResidueAssembly = "kernel: no assembly for residues on this architecture"

func (Tier) addDots(*residueTile)                     { panic(noResidueAssembly) }
func (Tier) addStack(*residueTile)                    { panic(noResidueAssembly) }
func reduceVector(*byte, *int32, int, int32)          { panic(noResidueAssembly) }
func addResiduesVector(_, _, _ *byte, _ int, _ int32) { panic(noResidueAssembly) }
func topVector(*byte, int, byte) byte                 { panic(noResidueAssembly) }
