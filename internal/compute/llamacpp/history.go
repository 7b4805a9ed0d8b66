package llamacpp

import (
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// mostSnapshots counts those that advance keeps.
const mostSnapshots = 5

// A snapshot is the recurrent layers' states before a position. The zero one is every session's start.
type snapshot struct{ position, slot int }

// A history lets recurrent layers roll back: they go back to a snapshot, and the tokens since then are run again.
type history struct {
	snapshots []snapshot // oldest first
	// inputs has the states of the tokens from start on. Unless that is 0, it has a snapshot.
	start  int
	inputs []float32
}

func (h *history) latest() snapshot {
	if len(h.snapshots) == 0 {
		return snapshot{}
	}
	return h.snapshots[len(h.snapshots)-1]
}

// rollBack returns the inputs that lead from the latest snapshot to the position.
func (h *history) rollBack(position, width int, slots *pool) (replay []float32) {
	h.keep(slots, func(s snapshot) bool { return s.position <= position })
	h.start = min(h.start, position)
	replay = h.inputs[(h.latest().position-h.start)*width : (position-h.start)*width]
	if h.inputs = h.inputs[:(h.latest().position-h.start)*width]; position == 0 {
		h.inputs = nil
	}
	return slices.Clone(replay)
}

// advance makes room for a snapshot at end. It keeps the last one up to the mark, one that is far enough back for any
// rollback, the one that will take over from that, and the latest, which is where a rejected draft began.
func (h *history) advance(end, mark, width int, slots *pool) (from, to int) {
	from, start, marked := h.latest().slot, h.start, 0
	for _, s := range h.snapshots {
		if s.position <= end-engine.RollbackTokens {
			start = max(start, s.position)
		}
		if s.position <= mark {
			marked = s.position
		}
	}
	h.inputs, h.start = slices.Delete(h.inputs, 0, (start-h.start)*width), start
	next := end
	if at := slices.IndexFunc(h.snapshots, func(s snapshot) bool { return s.position > start }); at >= 0 {
		next = h.snapshots[at].position
	}
	h.keep(slots, func(s snapshot) bool {
		return s.slot == from || slices.Contains([]int{marked, start, next}, s.position)
	})
	h.snapshots = append(h.snapshots, snapshot{end, slots.take()})
	return from, h.latest().slot
}

func (h *history) keep(slots *pool, wanted func(snapshot) bool) {
	h.snapshots = slices.DeleteFunc(h.snapshots, func(s snapshot) bool {
		if !wanted(s) {
			slots.giveBack(s.slot)
		}
		return !wanted(s)
	})
}

func (h *history) appendGaps(gaps []model.Range) []model.Range {
	first := 1
	for _, s := range h.snapshots {
		if first < s.position && s.position <= h.start {
			gaps = append(gaps, model.Range{First: first, End: s.position})
		}
		first = s.position + 1
	}
	return gaps
}
