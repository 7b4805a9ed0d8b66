package publish

import (
	"context"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/portstore"
)

// A ring runs the founders' own files. It holds one layer at a time, since a stage may not fit in the publisher's memory.
type ring struct {
	manifest.Description
	founders []*founder
	pool     *engine.Pool
	products engine.Products // of the blind layers
}

// finishShards calibrates the founders' shards if they are to be in q4_0, and takes the canary through them.
func (s *source) finishShards(ctx context.Context, d *manifest.Description, founders []*founder, progress Progress) error {
	r := ring{Description: *d, founders: founders, pool: engine.NewPool(0)}
	defer r.pool.Close()
	release, err := r.openSeats(wideSpec(*d, 0))
	if err != nil {
		return err
	}
	defer func() { _ = release() }() // It cannot fail.
	if err := s.narrow(ctx, r, d.Stages, progress); err != nil {
		return err
	}
	return s.makeCanary(r, &d.Canary)
}

func (s *source) makeCanary(r ring, canary *manifest.Canary) error {
	prompt := manifest.CanaryPrompt(r.Config)
	x, err := r.states(prompt)
	if err != nil {
		return err
	}
	logits, err := r.logits(x[len(x)-r.Config.Width:])
	if *canary = manifest.NewCanary(prompt, logits); err != nil || !r.Config.IsMixture() {
		return err
	}
	return s.measureDrift(r, canary)
}

func (r ring) shard(stage int) engine.Shard {
	return engine.Shard{Path: r.founders[stage].dir.Path(folder.Shard), ShardSpec: r.ShardSpec(stage), Products: r.products}
}

// states sends tokens once round, and returns what comes back to the entry.
func (r ring) states(tokens []int32) ([]float32, error) { return r.run([][]int32{tokens}, nil) }

// run is states for several texts. Unless it is nil, disturb may change their states before each stage.
func (r ring) run(texts [][]int32, disturb func(x []float32)) ([]float32, error) {
	tokens, batch := slices.Concat(texts...), make([]engine.Span, len(texts))
	x := make([]float32, len(tokens)*r.Config.Width)
	if err := r.withEnds(func(ends *engine.Stage) error { return ends.Embed(tokens, x) }); err != nil {
		return nil, err
	}
	for stage := range r.Stages {
		if disturb != nil {
			disturb(x)
		}
		for index := range r.Stages[stage].Layers.Len() {
			layer, err := r.shard(stage).OpenLayer(index, r.pool)
			if err != nil {
				return nil, err
			}
			for i, text := range texts {
				batch[i] = engine.Span{Cache: layer.NewCache(), Count: len(text)}
			}
			err = layer.Forward(batch, x)
			if layer.Close(); err != nil {
				return nil, err
			}
		}
		if err := r.cross(stage, x); err != nil {
			return nil, err
		}
	}
	return x, nil
}

func (r ring) logits(x []float32) ([]float32, error) {
	logits := make([]float32, len(x)/r.Config.Width*r.Config.Vocab)
	return logits, r.withEnds(func(ends *engine.Stage) error { return ends.Logits(x, logits) })
}

func (r ring) withEnds(work func(*engine.Stage) error) error {
	ends, err := r.shard(0).OpenEnds(r.pool)
	if err != nil {
		return err
	}
	defer ends.Close()
	return work(ends)
}

// cross turns x from a stage's basis into the next one's.
func (r ring) cross(stage int, x []float32) error {
	if len(r.Stages) == 1 {
		return nil
	}
	return errors.Join(r.applyPort(stage, transform.Out, x), r.applyPort((stage+1)%len(r.Stages), transform.In, x))
}

func (r ring) applyPort(stage int, side transform.Side, x []float32) error {
	contents, err := portstore.Read(r.founders[stage].dir.Path(folder.Links))
	for _, record := range contents.Records {
		if record.End.Side == side {
			port := engine.NewPort(record.End.Current.Port.Matrix(), r.Config.Width, r.Quant)
			port.Apply(r.pool, x, x)
			port.Erase()
		}
		record.End.Current.Port.Erase()
	}
	return errors.Join(err, errors.Join(contents.Damaged...))
}
