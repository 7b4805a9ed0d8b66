package kernel

func (t Tier) addDots(args *residueTile) {
	if t == AVX512 {
		args.spreadFetching(4, 64)
		addDotsAVX512(args)
		return
	}
	args.spreadFetching(3, 32)
	addDotsAVX2(args)
}

func (t Tier) addStack(args *residueTile) {
	if t == AVX512 {
		args.spreadFetching(8, 32*4)
		addStackAVX512(args)
		return
	}
	args.spreadFetching(4, 16*2)
	addStackAVX2(args)
}

//go:noescape
func addDotsAVX2(args *residueTile)

//go:noescape
func addStackAVX2(args *residueTile)

//go:noescape
func addDotsAVX512(args *residueTile)

//go:noescape
func addStackAVX512(args *residueTile)
