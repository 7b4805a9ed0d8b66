package kernel

func (t Tier) dots(args *residueTile) {
	if t == AVX512 {
		args.spreadFetching(4, 64)
		dotsAVX512(args)
		return
	}
	args.spreadFetching(2, 32)
	dotsAVX2(args)
}

func (t Tier) addStack(args *residueTile) {
	if t == AVX512 {
		args.spreadFetching(8, 32*4)
		addStackAVX512(args)
		return
	}
	args.spreadFetching(2, 32*4)
	addStackAVX2(args)
}

//go:noescape
func dotsAVX2(args *residueTile)

//go:noescape
func addStackAVX2(args *residueTile)

//go:noescape
func dotsAVX512(args *residueTile)

//go:noescape
func addStackAVX512(args *residueTile)
