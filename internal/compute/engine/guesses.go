package engine

import (
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
)

// GuessTokens is the most memory that Guesses take, in tokens' worth. Their f32 may be twice the size of the cache's format.
const GuessTokens = 2 * tree.Slots

// Guesses holds the keys and values of one session's guesses. Attention lays one branch at a time after the trunk in the
// cache's own pages, so a guess gets the very bits that it would get as a known token.
type Guesses struct {
	// Rows are those of the span that is next.
	Rows  []tree.Row
	slots [tree.Slots][]float32 // by layer and KV head, the key and then the value
}

// Branches reports whether the stage takes spans with Guesses. A recurrent layer has no way to hold them.
func (s *Stage) Branches() bool { return s.layout.kinds[recurrentPages].bytes == 0 }

// Reach is the range of positions that some rows and their moves write to.
func Reach(rows []tree.Row) model.Range {
	reach := model.Range{First: rows[0].Position}
	for _, row := range rows {
		if reach.End = max(reach.End, row.Position+1); len(row.Moves) > 0 {
			reach.First = min(reach.First, row.Moves[0].Position)
		}
	}
	return reach
}

// allocate gives memory to each slot that a row moves.
func (g *Guesses) allocate(row tree.Row, layout *pageLayout) {
	for _, move := range row.Moves {
		if g.slots[move.Slot] == nil {
			g.slots[move.Slot] = make([]float32, layout.layers*layout.heads*2*layout.headDim)
		}
	}
}

func (a *attention) saved(g *Guesses, slot uint8, head int) (key, value []float32) {
	layout, layer := &a.stage.layout, a.sublayer.cached
	if a.sublayer.pages == slidingPages { // Each kind counts its own layers, so this one starts from the other end.
		layer = layout.layers - 1 - layer
	}
	both := g.slots[slot][(layer*layout.heads+head)*2*layout.headDim:]
	return both[:layout.headDim], both[layout.headDim:][:layout.headDim]
}

// laying is the job of making the moves of one turn. A chunk is one KV head.
type laying attention

func (l *laying) run(head, _ int) {
	for _, g := range l.turn {
		(*attention)(l).lay(head, g)
	}
}

func (a *attention) lay(head int, g group) {
	for i := g.first; i < g.end; i++ {
		t := &a.tokens[i]
		for _, move := range t.moves {
			key, value := a.saved(t.guesses, move.Slot, head)
			a.store(t, move.Position, head, key, value)
		}
	}
}
