package engine

import (
	"cmp"
	"fmt"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// Open loads a shard, and checks each of its tensors against the model. It keeps no hold on the file.
func Open(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	return open(path, c, layers, quant, pool, whole(layers))
}

// OpenLayer is like Open, but loads only the layer at an index within the shard. With it and OpenEnds,
// a publisher runs stages that would not fit in its memory.
func OpenLayer(path string, c model.Config, layers model.Range, index int, quant model.Quant, pool *Pool) (*Stage, error) {
	if index < 0 || index >= layers.Len() {
		return nil, fmt.Errorf("a stage of %d layers has none at index %d", layers.Len(), index)
	}
	return open(path, c, layers, quant, pool, part{layers: model.Range{First: index, End: index + 1}})
}

// OpenEnds is like Open, but loads only the entry's embedding and head.
func OpenEnds(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	if !layers.Entry() {
		return nil, ErrNotEntry
	}
	return OpenFirst(path, c, layers, quant, 0, pool)
}

// OpenFirst loads only a shard's first count layers, and an entry's embedding and head. In an entry count may be 0.
func OpenFirst(path string, c model.Config, layers model.Range, quant model.Quant, count int, pool *Pool) (*Stage, error) {
	return open(path, c, layers, quant, pool, part{layers: model.Range{End: count}, ends: layers.Entry()})
}

// New returns a stage that needs no shard. Its weights are zero until SetTensors.
func New(c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	return NewWithProducts(c, layers, quant, pool, nil)
}

// NewWithProducts is like New, but unless products is nil the stage has none of its layers' matrices, and asks products
// for their results. It does all else itself, so it needs the layers' biases and head norms from SetTensors.
func NewWithProducts(c model.Config, layers model.Range, quant model.Quant, pool *Pool, products Products) (*Stage, error) {
	quant, err := model.ParseQuant(string(quant))
	if err := cmp.Or(pool.tierErr, c.Validate(), layers.Validate(c), err); err != nil {
		return nil, err
	}
	keep := whole(layers)
	keep.products = products
	return newStage(c, layers, quant, pool, keep, nil)
}

// A part is what a stage holds of a shard.
type part struct {
	layers   model.Range // counted from the shard's first
	ends     bool        // the embedding and the head
	products Products    // if not nil, it stands in for the layers' matrices
}

func whole(layers model.Range) part {
	return part{layers: model.Range{End: layers.Len()}, ends: layers.Entry()}
}

func (p part) has(t model.Tensor) bool {
	if t.Layer < 0 {
		return p.ends
	}
	return t.Layer >= p.layers.First && t.Layer < p.layers.End && (t.Role != model.Matrix || p.products == nil)
}

func open(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool, keep part) (s *Stage, err error) {
	quant, err = model.ParseQuant(string(quant))
	if err := cmp.Or(pool.tierErr, err); err != nil {
		return nil, err
	}
	err = ReadShard(path, c, layers, quant, func(file map[string]gguf.Tensor) error {
		s, err = newStage(c, layers, quant, pool, keep, file)
		return err
	})
	return s, err
}

func newStage(c model.Config, layers model.Range, quant model.Quant, pool *Pool, keep part, file map[string]gguf.Tensor) (*Stage, error) {
	w, err := loadWeights(c, layers, quant, keep, file)
	if err != nil {
		return nil, err
	}
	s := &Stage{config: c, layout: newPageLayout(c, keep.layers, quant), pool: pool, entry: keep.ends, products: keep.products, weights: w}
	s.pages, s.head.local.stage = newPageStore(s.layout.pageBytes()), s
	s.pass.init(s)
	return s, nil
}
