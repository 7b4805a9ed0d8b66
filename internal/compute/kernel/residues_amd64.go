package kernel

// A pass is one run along a strip, for one token or a group of them. The prefetching is spread over all the passes.
func (t Tier) addDots(args *residueTile) {
	const group, stepBytes = 3, 16 * dotRows
	passes := args.tokens/group + args.tokens%group
	args.fetchStep = (stepBytes + passes - 1) / passes
	addDotsAVX2(args)
}

func (t Tier) addStack(args *residueTile) {
	const group, stepBytes = 4, 16 * 2
	passes := args.tokens/group + args.tokens%group
	args.fetchStep = (stepBytes + passes - 1) / passes
	addStackAVX2(args)
}

//go:noescape
func addDotsAVX2(args *residueTile)

//go:noescape
func addStackAVX2(args *residueTile)

//go:noescape
func reduceVector(dst *byte, values *int32, n int, prime int32)

//go:noescape
func addResiduesVector(dst, a, b *byte, n int, prime int32)

//go:noescape
func topVector(values *byte, n int, half byte) byte
