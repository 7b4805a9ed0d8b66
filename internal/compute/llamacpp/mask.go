//go:build llamacpp

package llamacpp

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// attentionInputs says, for each token of a pass, where it is stored and what it may see.
type attentionInputs struct {
	positions []int32
	cells     []int64
	mask      []uint16 // in f16, with a row for each token and a column for each cell of the window
}

// plan fills the inputs. The window is the least that covers the spans' pages, so idle caches outside it cost nothing.
func (a *attentionInputs) plan(spans []span) shape {
	const hidden = 0xfc00 // minus infinity
	low, high := math.MaxInt, 0
	for _, s := range spans {
		low, high = min(low, slices.Min(s.Pages)), max(high, slices.Max(s.Pages))
	}
	window := shape{rows: rowsOf(spans), first: low * engine.PageTokens / windowStep * windowStep}
	window.cells = wholeWindows((high+1)*engine.PageTokens) - window.first
	a.positions, a.cells, a.mask = a.positions[:0], a.cells[:0], a.mask[:0]
	for _, s := range spans {
		if at := slices.Index(window.adapters[:], 0); s.Adapter != 0 && !slices.Contains(window.adapters[:], s.Adapter) {
			window.adapters[at] = s.Adapter
		}
		row := slices.Repeat([]uint16{hidden}, window.cells)
		for position := range s.Position + s.Count {
			cell := s.Pages[position/engine.PageTokens]*engine.PageTokens + position%engine.PageTokens
			row[cell-window.first] = 0
			if position >= s.Position {
				a.positions, a.cells, a.mask = append(a.positions, int32(position)), append(a.cells, int64(cell)), append(a.mask, row...)
			}
		}
	}
	return window
}
