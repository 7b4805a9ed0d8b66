package stitch

import (
	"context"
	"runtime"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/query"
)

// Shards are a thief's copies of every stage's weights. Those never change, so one copy serves for any epoch.
type Shards struct {
	manifest *manifest.Manifest
	pool     *engine.Pool
	stages   []*engine.Stage
	seats    []*blind.Local // what the thief takes for each blind stage's weights
}

// Load reads each victim's shard into memory.
func Load(r *revision.Revision, route []Victim) (*Shards, error) {
	m := r.Manifest
	s := &Shards{manifest: m, pool: engine.NewPool(runtime.GOMAXPROCS(0))}
	for i, victim := range route {
		stage, err := s.open(engine.Shard{Path: victim.Dir.Path(folder.ShardOf(r)), ShardSpec: m.ShardSpec(i)})
		if err != nil {
			s.Close()
			return nil, err
		}
		s.stages = append(s.stages, stage)
	}
	return s, nil
}

func (s *Shards) open(shard engine.Shard) (*engine.Stage, error) {
	if shard.Blind.Len() > 0 {
		keys, err := blind.ReadKeys(shard, s.manifest.BlindRanges())
		if err != nil {
			return nil, err
		}
		var seats []blind.Seats
		for i, key := range keys {
			local := &blind.Local{Layout: key.Layout, Pool: s.pool}
			keys[i], seats, s.seats = key.Unchecked(), append(seats, local), append(s.seats, local)
		}
		shard.Products = blind.NewProducts(keys, seats)
	}
	return shard.Open(s.pool)
}

// Close frees the weights.
func (s *Shards) Close() {
	for _, stage := range s.stages {
		stage.Close()
	}
	s.pool.Close()
}

// Generate answers as the ring would, with the copied ports in place of its links.
func (s *Shards) Generate(ctx context.Context, pairs []PortPair, request query.Request, onToken func(int32)) error {
	config, entry := s.manifest.Config, s.stages[0]
	caches, ports := make([]engine.Cache, len(s.stages)), make([][]*engine.Port, len(s.stages))
	for i, stage := range s.stages {
		caches[i] = stage.NewCache()
		defer caches[i].Free()
	}
	for i, pair := range pairs {
		ports[i] = []*engine.Port{
			engine.NewPort(pair.Out.Port.Matrix(), config.Width, s.manifest.Quant),
			engine.NewPort(pair.In.Port.Matrix(), config.Width, s.manifest.Quant),
		}
	}
	sampler, logits := sample.New(request.Sampling), make([]float32, config.Vocab)
	text, fresh, position := slices.Clone(request.Prompt), request.Prompt, 0
	for range request.Room(config) {
		if position > 0 && position == config.RopeSwitch() {
			fresh, position = text, 0
		}
		x := make([]float32, len(fresh)*config.Width)
		if err := entry.Embed(fresh, x); err != nil {
			return err
		}
		for i, stage := range s.stages {
			if err := stage.Forward([]engine.Span{{Cache: caches[i], Position: position, Count: len(fresh)}}, x); err != nil {
				return err
			}
			for _, port := range ports[i] {
				port.Apply(s.pool, x, x)
			}
		}
		position += len(fresh)
		if err := entry.Logits(x[len(x)-config.Width:], logits); err != nil {
			return err
		}
		token, err := sampler.Pick(logits, position)
		if err != nil {
			return err
		}
		onToken(token)
		text = append(text, token)
		if fresh = []int32{token}; slices.Contains(request.Stops, token) || ctx.Err() != nil {
			break
		}
	}
	return context.Cause(ctx)
}
