package engine

import (
	"testing"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

func TestACutGivesEachPanelToOneChunk(t *testing.T) {
	l := &linear{Matrix: kernel.NewMatrix(kernel.Q8, 1, 960, make([]byte, kernel.Q8.PackedBytes(1, 960)))}
	for workers := 1; workers < 20; workers++ {
		pool := &Pool{workers: make([]worker, workers)}
		for panels := 1; panels < 300; panels++ {
			for _, rows := range []int{fewRows, fewRows + 1} {
				c, reached := newCut(pool, l, panels, rows), 0
				for chunk := range c.chunks {
					first, end := c.outputs(chunk)
					if first != reached || end <= first {
						t.Fatalf("%+v: chunk %d goes from %d to %d, after %d", c, chunk, first, end, reached)
					}
					reached = end
				}
				if reached != panels*kernel.PanelRows {
					t.Fatalf("%+v ends at output %d", c, reached)
				}
			}
		}
	}
}
