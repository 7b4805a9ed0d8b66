package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A Shard is a stage's file. Opening it checks each of its tensors against the model, and keeps no hold on it.
type Shard struct {
	Path string
	model.ShardSpec
	// Products multiplies by the matrices of the blind layers, if there are any.
	Products Products
}

// Open loads a shard that has no blind layers.
func Open(path string, c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	return Shard{Path: path, ShardSpec: model.ShardSpec{Config: c, Layers: layers, Quant: quant}}.Open(pool)
}

// Open loads the whole shard.
func (s Shard) Open(pool *Pool) (*Stage, error) { return s.OpenFirst(s.Layers.Len(), pool) }

// OpenLayer loads only the layer at an index within the shard. With it and OpenEnds,
// a publisher runs stages that would not fit in its memory.
func (s Shard) OpenLayer(index int, pool *Pool) (*Stage, error) {
	if index < 0 || index >= s.Layers.Len() {
		return nil, fmt.Errorf("a stage of %d layers has none at index %d", s.Layers.Len(), index)
	}
	return s.open(pool, part{layers: model.Range{First: index, End: index + 1}})
}

// OpenEnds loads only the entry's embedding and head.
func (s Shard) OpenEnds(pool *Pool) (*Stage, error) {
	if !s.Layers.Entry() {
		return nil, ErrNotEntry
	}
	return s.OpenFirst(0, pool)
}

// OpenFirst loads only the first count layers, and an entry's embedding and head. In an entry count may be 0.
func (s Shard) OpenFirst(count int, pool *Pool) (*Stage, error) {
	return s.open(pool, part{layers: model.Range{End: count}, ends: s.Layers.Entry()})
}

// New returns a stage that needs no shard. Its weights are zero until SetTensors.
func New(c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	return Shard{ShardSpec: model.ShardSpec{Config: c, Layers: layers, Quant: quant}}.blank(pool)
}

func (s Shard) blank(pool *Pool) (_ *Stage, err error) {
	s.Quant, err = model.ParseQuant(string(s.Quant))
	if err := cmp.Or(pool.tierErr, s.Config.Validate(), s.Layers.Validate(s.Config), err); err != nil {
		return nil, err
	}
	return s.newStage(pool, part{layers: model.Range{End: s.Layers.Len()}, ends: s.Layers.Entry()}, nil)
}

// A part is what a stage holds of a shard.
type part struct {
	layers model.Range // counted from the shard's first
	ends   bool        // the embedding and the head
}

func (p part) has(t model.Tensor) bool { return t.Layer < 0 && p.ends || p.layers.Contains(t.Layer) }

func (s Shard) open(pool *Pool, keep part) (stage *Stage, err error) {
	s.Quant, err = model.ParseQuant(string(s.Quant))
	if err := cmp.Or(pool.tierErr, err); err != nil {
		return nil, err
	}
	err = s.Read(func(file map[string]gguf.Tensor) error {
		stage, err = s.newStage(pool, keep, file)
		return err
	})
	return stage, err
}

func (s Shard) newStage(pool *Pool, keep part, file map[string]gguf.Tensor) (*Stage, error) {
	layers := model.Range{First: s.Layers.First + keep.layers.First, End: s.Layers.First + keep.layers.End}
	stage := &Stage{config: s.Config, layers: layers, layout: newPageLayout(s.Config, layers, s.Quant), pool: pool, entry: keep.ends}
	if max(s.Blind.First, keep.layers.First) < min(s.Blind.End, keep.layers.End) {
		if stage.products = s.Products; s.Products == nil {
			return nil, errors.New("the shard has blind layers, which cannot run without their seats")
		}
	}
	var err error
	if stage.weights, err = loadWeights(s.ShardSpec, keep, file); err != nil {
		return nil, err
	}
	for kind := range stage.pages {
		stage.pages[kind] = newPageStore(stage.layout.kinds[kind].bytes)
	}
	stage.head.local.stage = stage
	stage.pass.init(stage)
	return stage, nil
}
