// Package calibrate rounds q8_0 shards to q4_0 with error feedback. It runs a text through each layer to learn how
// the inputs of each matrix vary together, and lets the weights not yet rounded make up for those that are.
//
// The method is GPTQ's (Frantar et al., arXiv 2210.17323), in the form that needs no inverse (Chee et al., arXiv 2307.13304).
// Its results depend on the CPU's rounding, so another machine may not get the same bytes.
package calibrate

import (
	"context"
	"io"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/model/shard"
)

// The damping is multiplied by an input's width over the number of tokens, since chance patterns grow in that proportion.
// The normalised stream takes less, since a few large directions make up most of its diagonal.
const streamDamping, otherDamping float32 = 0.1, 0.3

// firstTokenWeight is high because every later token attends to the first, so its errors never average out.
const firstTokenWeight = 4

// A Run carries a text through a model's stages, in order, with one layer in memory at a time.
type Run struct {
	// States has a row for each token. After each stage the caller turns it into the next one's basis.
	States []float32

	config  model.Config
	pool    *engine.Pool
	windows [][]int32
	sites   []model.Site // of the layer that was observed last
	moments []*moments   // of each site's input; nil if its matrices are f16
	experts experts
}

// New returns a run that is ready for the entry.
func New(c model.Config, windows [][]int32, pool *engine.Pool) *Run {
	return &Run{config: c, pool: pool, windows: windows}
}

// expect clears the moments for a layer's sites. It keeps the memory of those whose size is unchanged.
func (r *Run) expect(sites []model.Site) {
	r.sites, r.moments = sites, xslices.Resize(r.moments, len(sites))
	for i, site := range sites {
		switch m := r.moments[i]; {
		case site.Inputs == 0 || site.Inputs%blockLen != 0:
			r.moments[i] = nil
		case m == nil || m.width != site.Inputs:
			r.moments[i] = newMoments(site.Inputs)
		default:
			m.reset()
		}
	}
}

// Requantise writes the q4_0 form of a shard whose file is in q8_0. It calls progress with counts of steps.
func (r *Run) Requantise(ctx context.Context, w io.Writer, wide engine.Shard, progress func(done, total int64)) error {
	layers := wide.Layers
	wide.Quant = model.Q8_0
	if layers.Entry() {
		if err := r.embed(wide); err != nil {
			return err
		}
	}
	observed, steps, allSteps := 0, int64(0), layers.Len()*len(r.windows)
	for _, t := range wide.Tensors() {
		if t.Info(model.Q4_0).Type == gguf.Q4_0 {
			allSteps += max(t.Experts, 1)
		}
	}
	defer r.experts.close()
	step := func() error {
		progress(steps, int64(allSteps))
		steps++
		return ctx.Err()
	}
	observeUpTo := func(end int) error {
		for ; observed < end; observed++ {
			if err := r.observe(wide, observed, step); err != nil {
				return err
			}
		}
		return nil
	}
	err := shard.Requantise(w, wide.Path, wide.ShardSpec, func(m *shard.Q4Matrix) error {
		if err := observeUpTo(m.Layer + 1); err != nil {
			return err
		}
		if err := step(); err != nil {
			return err
		}
		if !m.Routed || m.Reads {
			return r.moments[m.Site].round(ctx, m)
		}
		moments, err := r.experts.momentsOf(m.Expert)
		if err != nil {
			return err
		}
		return moments.round(ctx, m)
	})
	if err == nil {
		err = observeUpTo(layers.Len())
	}
	if err == nil {
		progress(steps, steps)
	}
	return err
}

func (r *Run) embed(wide engine.Shard) error {
	ends, err := wide.OpenEnds(r.pool)
	if err != nil {
		return err
	}
	defer ends.Close()
	tokens := slices.Concat(r.windows...)
	r.States = make([]float32, len(tokens)*r.config.Width)
	return ends.Embed(tokens, r.States)
}

// observe moves the states through a layer, and leaves the factored moments of its inputs.
func (r *Run) observe(wide engine.Shard, index int, step func() error) error {
	r.experts.close()
	layer, err := wide.OpenLayer(index, r.pool)
	if err != nil {
		return err
	}
	described := r.config.Layer(wide.Layers.First + index)
	mixture := slices.IndexFunc(described, func(s model.Sublayer) bool { return s.Routed != nil })
	if r.experts.layer = layer; mixture < 0 {
		defer r.experts.close()
	}
	r.expect(described.Sites())
	tape, rest := layer.NewTape(), r.States
	for _, window := range r.windows {
		x := rest[:len(window)*r.config.Width]
		rest = rest[len(x):]
		if err := step(); err != nil {
			return err
		}
		if err := tape.Forward(x, []int{len(window)}); err != nil {
			return err
		}
		// What a matrix adds to the stream matters in proportion to the stream, which for a first token can be far longer.
		even, relative := slices.Repeat([]float32{1}, len(window)), inverseLengths(x, r.config.Width)
		even[0], relative[0] = firstTokenWeight, firstTokenWeight*relative[0]
		if e := &r.experts; mixture >= 0 {
			e.normed, e.weights = append(e.normed, tape.Input(engine.SiteID{Site: 2 * mixture}).Values...), append(e.weights, relative...)
		}
		for i, site := range r.sites {
			weights := relative
			if site.Reads() {
				weights = even
			}
			if r.moments[i] != nil {
				r.moments[i].add(tape.Input(engine.SiteID{Site: i}), weights)
			}
		}
	}
	for i, m := range r.moments {
		if m == nil {
			continue
		}
		damping := otherDamping
		if r.sites[i].Reads() {
			damping = streamDamping
		}
		if err := m.factor(damping * float32(m.width) / float32(len(r.States)/r.config.Width)); err != nil {
			return err
		}
	}
	return nil
}

func inverseLengths(x []float32, width int) (inverses []float32) {
	for row := range slices.Chunk(x, width) {
		squares := 1e-12
		for _, v := range row {
			squares += float64(v) * float64(v)
		}
		inverses = append(inverses, float32(math.Sqrt(float64(width)/squares)))
	}
	return inverses
}

// inParallel calls work for each of [0, count), on every core.
func inParallel(count int, work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}
