package kernel

func (t Tier) dots(args *residueTile) {
	if args.spreadFetching(4, 16); t == DotProd {
		dotsDotProd(args)
	} else {
		dotsNEON(args)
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
func dotsDotProd(args *residueTile)

//go:noescape
func addStackDotProd(args *residueTile)

//go:noescape
func dotsNEON(args *residueTile)

//go:noescape
func addStackNEON(args *residueTile)
