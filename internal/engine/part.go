package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gimbal/gimbal/internal/gguf"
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

// OpenFirst loads only a shard's first count layers, and an entry's embedding and head. In an entry count may be 0.
func OpenFirst(path string, c model.Config, layers model.Range, quant model.Quant, count int, pool *Pool) (*Stage, error) {
	s, err := openPart(path, c, layers, quant, pool, func(name string) bool { return LayerOf(name) >= count })
	if err == nil {
		s.entry, s.weights.layers = layers.Entry(), s.weights.layers[:count]
		s.setLayout(newPageLayout(c, model.Range{End: count}, quant))
	}
	return s, err
}

func openPart(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool, skip func(name string) bool) (*Stage, error) {
	return newStage(c, model.Range{End: 1}, quant, pool, func(quant model.Quant) (*weights, error) {
		return loadWeights(path, c, layers, quant, skip)
	})
}

// ReadShard checks a shard as Open does, and lends its tensors to use.
func ReadShard(path string, c model.Config, layers model.Range, quant model.Quant, use func(map[string]gguf.Tensor) error) error {
	if err := errors.Join(c.Validate(), layers.Validate(c)); err != nil {
		return err
	}
	return readShard(path, c, layers, quant, func(_ *loader, tensors map[string]gguf.Tensor) error { return use(tensors) })
}
