package engine

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// Factors are an adapter's values at one site, or their gradients. Matrix i of the site, W, acts as W + Ups[i]' D,
// where D is the i-th run of rank rows in Down.
type Factors struct {
	Down Dense
	Ups  []Dense
}

// AdapterSize is how many values an adapter of some layers has.
func AdapterSize(c model.Config, layers model.Range, rank int) (size int) {
	for _, site := range c.Sites(layers) {
		for _, p := range site.Projections {
			size += rank * (site.Inputs + p.Outputs)
		}
	}
	return size
}

// SplitAdapter views an adapter's values site by site. They run by layer, then by site, with Down before Ups.
func SplitAdapter(c model.Config, layers model.Range, rank int, values []float32) (sites []Factors) {
	take := func(rows, cols int) Dense {
		d := AsRows(values[:rows*cols], cols)
		values = values[rows*cols:]
		return d
	}
	for _, site := range c.Sites(layers) {
		var f Factors // stays empty in a mixture with no shared expert
		if len(site.Projections) > 0 {
			f.Down = take(len(site.Projections)*rank, site.Inputs)
		}
		for _, p := range site.Projections {
			f.Ups = append(f.Ups, take(rank, p.Outputs))
		}
		sites = append(sites, f)
	}
	return sites
}

// An Adapter is a low-rank change to the matrices of one stage's sites, packed for the kernels. Any number of
// caches and tapes may share one, while nothing calls Set.
type Adapter struct {
	stage *Stage
	rank  int
	sites []packedFactors
}

// index is a site's place in what SplitAdapter returns.
func (a *Adapter) index(id SiteID) int { return id.Layer*len(a.stage.weights.sites[0]) + id.Site }

// packedFactors has one site's factors, which carry states forwards, and their transposes, which carry gradients back.
type packedFactors struct {
	down, downBack kernel.Matrix
	ups, upsBack   []kernel.Matrix
}

// NewAdapter packs values, which are as SplitAdapter describes.
func (s *Stage) NewAdapter(rank int, values []float32) (*Adapter, error) {
	if want := AdapterSize(s.config, s.layers, rank); rank < 1 || len(values) != want {
		return nil, fmt.Errorf("an adapter of rank %d has %d values at this stage, not %d", rank, want, len(values))
	}
	blank := func(rows, cols int) kernel.Matrix {
		return kernel.NewMatrix(s.layout.format, rows, cols, make([]byte, s.layout.format.PackedBytes(rows, cols)))
	}
	a := &Adapter{stage: s, rank: rank}
	for _, f := range SplitAdapter(s.config, s.layers, rank, values) {
		var packed packedFactors
		if len(f.Ups) > 0 {
			packed.down, packed.downBack = blank(f.Down.Rows, f.Down.Cols), blank(f.Down.Cols, f.Down.Rows)
		}
		for _, up := range f.Ups {
			packed.ups, packed.upsBack = append(packed.ups, blank(up.Cols, rank)), append(packed.upsBack, blank(rank, up.Cols))
		}
		a.sites = append(a.sites, packed)
	}
	a.Set(values)
	return a, nil
}

// Set replaces the values by as many others. No pass that uses the adapter may be running.
func (a *Adapter) Set(values []float32) {
	tier := a.stage.pool.tier
	store := func(d Dense, same, transposed *kernel.Matrix) {
		for r := range d.Rows {
			tier.StoreRow(same, r, d.Row(r))
			tier.StoreColumn(transposed, r, d.Row(r))
		}
	}
	for i, f := range SplitAdapter(a.stage.config, a.stage.layers, a.rank, values) {
		s := &a.sites[i]
		store(f.Down, &s.down, &s.downBack)
		for j, up := range f.Ups {
			store(up, &s.upsBack[j], &s.ups[j])
		}
	}
}
