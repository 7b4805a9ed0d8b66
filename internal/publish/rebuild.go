package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

var errChanged = errors.New("the model is not the one that was published; pass --model with the same files")

// rebuild writes the lost stages' shards again, which the seed makes the same to the byte, and deals new shares to the seats among the founders.
func (p recipe) rebuild(ctx context.Context, r Recovery, site *site, founders []*founder, seed *transform.Secret) error {
	m := p.Manifest
	isSeat := func(f *founder) bool { return !m.InRing(f.stage) }
	stages := slices.DeleteFunc(slices.Clone(founders), isSeat)
	seats := founders[len(stages):]
	if len(seats) > 0 && (len(stages) == 0 || stages[0].stage > 0) { // Only the entry's shard can show that the shares are right.
		dir, err := site.scratch("entry")
		if err != nil {
			return err
		}
		stages = slices.Insert(stages, 0, &founder{dir: dir})
	}
	if m.Quant == model.Q4_0 {
		if err := p.unsealShards(stages, seed); err != nil || len(seats) == 0 {
			return err
		}
	}
	source, err := p.reopenSource(ctx, r)
	if err != nil {
		return err
	}
	defer source.close()
	if m.Quant == model.Q4_0 {
		return p.dealBeside(ctx, r, site, source, stages[0], seats, seed)
	}
	for _, f := range stages {
		content, err := source.writeShard(ctx, f.dir, m.Description, f.stage, seats, seed, r.Progress)
		if err != nil {
			return err
		}
		if !content.CID.Equals(m.Stages[f.stage].Shard.CID) {
			return errChanged
		}
	}
	return nil
}

func (p recipe) reopenSource(ctx context.Context, r Recovery) (*source, error) {
	if r.Model == "" && p.source == "" {
		return nil, fmt.Errorf("this folder does not say where %s came from; pass --model with its files", p.Manifest.Name)
	}
	source, err := openSource(ctx, cmp.Or(r.Model, p.source), r.Progress, func(s *source) error {
		if config := s.checkpoint.Config; config.Width != p.Manifest.Config.Width || config.Layers != p.Manifest.Config.Layers {
			return errChanged
		}
		return nil
	})
	if err != nil && !errors.Is(err, errChanged) {
		err = fmt.Errorf("%w (to rebuild the shard from another place, pass --model)", err)
	}
	return source, err
}

// dealBeside deals shares for an entry whose q4_0 shard cannot be made again. Its keys can, and they pin the weights that were dealt.
func (p recipe) dealBeside(ctx context.Context, r Recovery, site *site, source *source, entry *founder, seats []*founder, seed *transform.Secret) error {
	d := p.Manifest.Description
	wide, err := site.scratch("wide")
	if err != nil {
		return err
	}
	if _, err := source.writeShard(ctx, wide, d, 0, seats, seed, r.Progress); err != nil {
		return err
	}
	dealt, dealtErr := blind.ReadKeys(engine.Shard{Path: wide.Path(folder.Shard), ShardSpec: wideSpec(d, 0)}, d.BlindRanges())
	published, err := blind.ReadKeys(engine.Shard{Path: entry.dir.Path(folder.Shard), ShardSpec: d.ShardSpec(0)}, d.BlindRanges())
	if err == nil && (dealtErr != nil || !reflect.DeepEqual(dealt, published)) {
		return errChanged
	}
	return err
}
