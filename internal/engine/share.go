package engine

import (
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/gguf"
	"github.com/gimbal/gimbal/internal/model"
)

// This file is what another Runner needs to share a shard with this engine, and to keep its rules.

// ReadShard checks a shard as Open does, and lends its tensors to use.
func ReadShard(path string, c model.Config, layers model.Range, quant model.Quant, use func(map[string]gguf.Tensor) error) error {
	if err := errors.Join(c.Validate(), layers.Validate(c)); err != nil {
		return err
	}
	return readShard(path, c, layers, quant, func(_ *loader, tensors map[string]gguf.Tensor) error { return use(tensors) })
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

// LayerOf returns the number, within its shard, of the layer that a tensor belongs to, or -1.
func LayerOf(name string) int {
	layer := -1
	_, _ = fmt.Sscanf(name, "blk.%d.", &layer) // Any other name leaves it.
	return layer
}

// CheckBatch says why Forward must refuse a batch. owns recognises the runner's caches.
func CheckBatch(c model.Config, batch []Span, x []float32, owns func(Cache) bool) error {
	tokens := 0
	for i, span := range batch {
		if !owns(span.Cache) {
			return errors.New("a span needs a cache from this stage's NewCache")
		}
		if err := checkPosition(span.Position, span.Cache.Len()); err != nil {
			return err
		}
		if span.Count < 0 || span.Count > c.Context-span.Position {
			return fmt.Errorf("%d tokens from position %d do not fit the model's context of %d", span.Count, span.Position, c.Context)
		}
		for _, earlier := range batch[:i] {
			if earlier.Cache == span.Cache {
				return errors.New("a cache appears twice in one batch: join its spans, or send them in turn")
			}
		}
		tokens += span.Count
	}
	return checkSize("hidden states", x, tokens, c.Width)
}

// CheckLogits says why Logits must refuse its arguments.
func CheckLogits(c model.Config, x, logits []float32) error {
	rows := len(x) / c.Width
	return errors.Join(checkSize("hidden states", x, rows, c.Width), checkSize("logits", logits, rows, c.Vocab))
}
