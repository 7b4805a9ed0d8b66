package swarm

import (
	"context"
	"errors"
	"os"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
)

// OpenWhole loads the model in a folder as one stage, with no ports or links, to compare a swarm with.
// Its basis is fixed, so its rounding is the same every time. Progress may be nil.
func OpenWhole(ctx context.Context, dir string, quant model.Quant, pool *engine.Pool, progress func(done, total int64)) (*engine.Stage, error) {
	checkpoint, err := model.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = checkpoint.Close() }()
	file, err := os.CreateTemp("", "simnet-whole-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	c := checkpoint.Config
	all := model.Range{End: c.Layers}
	if err := errors.Join(file.Close(), shard.WriteWhole(ctx, file.Name(), checkpoint, quant, progress)); err != nil {
		return nil, err
	}
	return engine.Open(file.Name(), c, all, quant, pool)
}
