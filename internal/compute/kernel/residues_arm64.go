package kernel

func (t Tier) addDots(args *residueTile) {
	if args.spreadFetching(4, 16); t == DotProd {
		addDotsDotProd(args)
	} else {
		addDotsNEON(args)
	}
}

func (t Tier) addStack(args *residueTile) {
	if args.spreadFetching(4, 16*4); t == DotProd {
		addStackDotProd(args)
	} else {
		addStackNEON(args)
	}
}

//go:noescape
func addDotsDotProd(args *residueTile)

//go:noescape
func addStackDotProd(args *residueTile)

//go:noescape
func addDotsNEON(args *residueTile)

//go:noescape
func addStackNEON(args *residueTile)
