package engine

import (
	"math/bits"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

const (
	// chunkBytes is about how many bytes of weights a worker takes at a time: they stay in its L2
	// cache while all the rows of a batch pass over them.
	chunkBytes = 64 << 10
	// maxChunkPanels leaves a narrow matrix enough chunks to share.
	maxChunkPanels = 4
	// fewRows take little longer than reading the weights does, which every change of chunk interrupts.
	fewRows = 8
)

// A cut divides the panels of a job's matrices into chunks.
type cut struct {
	panels, chunks int
	// Either each chunk has so many panels, or so many workers each have a share that is halved again and again:
	// long chunks keep memory streaming, and the short ones at the end let the workers finish together.
	each, workers int
}

// evenCut is for matrices that are read as l is. Q4 counts as Q8, since gate and up are cut alike but may differ in that.
func evenCut(l *linear, panels int) cut {
	each := min(max(chunkBytes/(kernel.PanelRows*min(l.Format(), kernel.Q8).RowBytes(l.Cols())), 1), maxChunkPanels)
	return cut{panels: panels, chunks: ceilDiv(panels, each), each: each}
}

// newCut suits a job of so many rows.
func newCut(pool *Pool, l *linear, panels, rows int) cut {
	even, workers := evenCut(l, panels), len(pool.workers)
	if chunks := workers * bits.Len(uint(panels/workers)); rows <= fewRows && chunks > 0 && chunks < even.chunks {
		return cut{panels: panels, chunks: chunks, workers: workers}
	}
	return even
}

// outputs returns a chunk's range, which may pass the end of a last panel's rows.
func (c cut) outputs(chunk int) (first, end int) {
	return c.start(chunk) * kernel.PanelRows, c.start(chunk+1) * kernel.PanelRows
}

func (c cut) start(chunk int) (panel int) {
	if c.each > 0 {
		return min(chunk*c.each, c.panels)
	}
	worker, halvings := chunk/(c.chunks/c.workers), chunk%(c.chunks/c.workers)
	first, end := worker*c.panels/c.workers, (worker+1)*c.panels/c.workers
	return end - (end-first)>>halvings
}
