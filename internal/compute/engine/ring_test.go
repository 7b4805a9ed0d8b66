package engine

import (
	"bufio"
	"os"
	"path/filepath"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
)

// ring is a published model in one process: stages in secret bases, and two ports after each.
type ring struct {
	config model.Config
	pool   *Pool
	stages []*Stage
	links  [][2]*Port
}

func publish(tb testing.TB, dir string, stages int, quant model.Quant, pool *Pool) *ring {
	checkpoint, err := model.Open(dir)
	must(tb, err)
	defer func() { must(tb, checkpoint.Close()) }()
	r := &ring{config: checkpoint.Config, pool: pool}
	ranges, err := model.Cut(r.config, stages, 0)
	must(tb, err)
	d := r.config.Width
	transform := func(label string, index int) *haar.Transform {
		return haar.New(haar.Derive([32]byte{1}, label, index%stages), d)
	}
	for i, layers := range ranges {
		file, err := os.Create(filepath.Join(tb.TempDir(), "shard.gguf"))
		must(tb, err)
		w := bufio.NewWriter(file)
		must(tb, shard.Write(tb.Context(), w, checkpoint, layers, transform("basis", i), quant, nil))
		must(tb, w.Flush())
		must(tb, file.Close())
		stage, err := Open(file.Name(), r.config, layers, quant, pool)
		must(tb, err)
		tb.Cleanup(stage.Close)
		r.stages = append(r.stages, stage)
		r.links = append(r.links, [2]*Port{
			NewPort(bridge(transform("basis", i), transform("wire", i), d), d, quant),
			NewPort(bridge(transform("wire", i), transform("basis", i+1), d), d, quant),
		})
	}
	return r
}

// bridge returns from' to, which carries a vector from one basis to the other.
func bridge(from, to *haar.Transform, d int) []float32 {
	exact, rounded := make([]float64, d*d), make([]float32, d*d)
	for i := range d {
		exact[i*d+i] = 1
	}
	to.MulRight(exact)
	from.MulLeftTransposed(exact)
	for i, v := range exact {
		rounded[i] = float32(v)
	}
	return rounded
}

func (r *ring) newCaches() (caches []Cache) {
	for _, stage := range r.stages {
		caches = append(caches, stage.NewCache())
	}
	return caches
}

// forward sends tokens round the ring, and leaves their states in x, in the entry's basis.
func (r *ring) forward(tb testing.TB, caches []Cache, position int, tokens []int32, x []float32) {
	must(tb, r.stages[0].Embed(tokens, x))
	for i, stage := range r.stages {
		must(tb, stage.Forward([]Span{{Cache: caches[i], Position: position, Count: len(tokens)}}, x))
		for _, port := range r.links[i] {
			port.Apply(r.pool, x, x)
		}
	}
}

// logits has a row for each token.
func (r *ring) logits(tb testing.TB, tokens []int32) []float32 {
	x, logits := make([]float32, len(tokens)*r.config.Width), make([]float32, len(tokens)*r.config.Vocab)
	r.forward(tb, r.newCaches(), 0, tokens, x)
	must(tb, r.stages[0].Logits(x, logits))
	return logits
}
