package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

// OpenLayer is like Open, but loads only the layer at an index within the shard. With it and OpenEnds,
// a publisher runs stages that would not fit in its memory.
func OpenLayer(path string, c model.Config, layers model.Range, index int, quant model.Quant, pool *Pool) (*Stage, error) {
	if index < 0 || index >= layers.Len() {
		return nil, fmt.Errorf("a stage of %d layers has none at index %d", layers.Len(), index)
	}
	prefix := fmt.Sprintf("blk.%d.", index)
	s, err := openPart(path, c, layers, quant, pool, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	if err == nil {
		s.entry, s.weights.layers = false, s.weights.layers[index:][:1]
	}
	return s, err
}

// OpenEnds is like Open, but loads only the entry's embedding and head.
func OpenEnds(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	if !layers.Entry() {
		return nil, ErrNotEntry
	}
	s, err := openPart(path, c, layers, quant, pool, func(name string) bool { return strings.HasPrefix(name, "blk.") })
	if err == nil {
		s.weights.layers = nil
	}
	return s, err
}

func openPart(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool, skip func(name string) bool) (*Stage, error) {
	return newStage(c, model.Range{End: 1}, quant, pool, func(quant model.Quant) (*weights, error) {
		return loadWeights(path, c, layers, quant, skip)
	})
}

// Inputs returns what a layer's matrices read in the last Forward: query, key and value; then output; then gate
// and up; then down. They have a row for each token, and last until the tape is used again.
func (t *Tape) Inputs(index int) [4]Dense {
	c, pool, r := &t.stage.config, t.stage.pool, &t.layers[index]
	t.input = append(append(t.input[:0], r.start...), r.middle...)
	for row := range slices.Chunk(t.input, c.Width) {
		pool.tier.Normalise(row, row, c.NormEps)
	}
	return [...]Dense{
		AsRows(t.input[:len(r.start)], c.Width), AsRows(r.attended, c.Heads*c.HeadDim),
		AsRows(t.input[len(r.start):], c.Width), AsRows(t.pass.gating.forward(pool, r), c.FFN),
	}
}

// ColumnsFrom returns a view of the columns from first on.
func (d Dense) ColumnsFrom(first int) Dense { return d.block(0, first, d.Rows, d.Cols-first) }
