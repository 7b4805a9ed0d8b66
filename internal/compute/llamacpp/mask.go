//go:build llamacpp

package llamacpp

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// An extent is the cells of a pool that attention looks at.
type extent struct{ first, cells int }

// attentionInputs says, for each token of a pass, where in a pool it is stored and what it may see.
type attentionInputs struct {
	cells []int64
	mask  []uint16 // in f16, with a row for each token and a column for each cell of the extent
}

// plan fills the inputs, for tokens that each see a window. The extent is the least that will do, so idle caches outside it cost nothing.
func (a *attentionInputs) plan(spans []span, kind poolKind, window int) extent {
	const hidden = 0xfc00 // minus infinity
	oldest := func(s span) int { return max(s.Position-window+1, 0) }
	low, high := math.MaxInt, 0
	for _, s := range spans {
		pages := s.Pages[kind][oldest(s)/engine.PageTokens : pagesFor(s.Position+s.Count)]
		low, high = min(low, slices.Min(pages)), max(high, slices.Max(pages))
	}
	e := extent{first: low * engine.PageTokens / windowStep * windowStep}
	e.cells = wholeWindows((high+1)*engine.PageTokens) - e.first
	a.cells, a.mask = a.cells[:0], a.mask[:0]
	for _, s := range spans {
		cell := func(position int) int {
			return s.Pages[kind][position/engine.PageTokens]*engine.PageTokens + position%engine.PageTokens
		}
		row := slices.Repeat([]uint16{hidden}, e.cells)
		for position := oldest(s); position < s.Position+s.Count; position++ {
			if row[cell(position)-e.first] = 0; position-window >= oldest(s) {
				row[cell(position-window)-e.first] = hidden
			}
			if position >= s.Position {
				a.cells, a.mask = append(a.cells, int64(cell(position))), append(a.mask, row...)
			}
		}
	}
	return e
}
