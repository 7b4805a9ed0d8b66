package engine

import (
	"slices"

	"github.com/edsrzf/mmap-go"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// weights is a shard, repacked for the kernels.
type weights struct {
	memory mmap.MMap // holds every matrix
	// By their names in the shard.
	matrices map[string]*linear
	vectors  map[string][]float32

	// The same weights, arranged as the model describes them.
	sites     [][]site       // of each layer
	sublayers []sublayer     // of all the layers, in order
	cached    [pageKinds]int // counts the sublayers that have each kind of page
	head      []site         // in the entry: its own matrix, or the mix and then the embedding
}

type sublayer struct {
	kind    model.Kind
	in, out *site
	routed  *routed // of a mixture
	mixing
}

// mixing is what attention or a DeltaNet has besides its sites.
type mixing struct {
	pages  pageKind
	cached int // its index among the layers in such a page
	window int
	noRope bool
	// parameters are by their names in the layer, whose index in the shard is inShard.
	parameters map[string][]float32
	inShard    int
}

// addGradient adds shares of a parameter's gradient, which lie end to end, to grads if that names it.
func (m *mixing) addGradient(grads Tensors, name string, shares []float32) {
	if sum, wanted := grads[model.LayerTensor(m.inShard, name)]; wanted {
		for share := range slices.Chunk(shares, len(sum.Values)) {
			addTo(sum.Values, share)
		}
	}
}

type site struct {
	model.Site
	id          SiteID // unset in the head
	inShard     SiteID // differs from id in a stage that lacks the shard's first layers
	projections []projection
}

func (s *site) isBlind() bool { return len(s.projections) > 0 && s.projections[0].matrix == nil }

type projection struct {
	matrix         *linear // nil in a blind layer
	outputs        int
	bias, headNorm []float32 // or nil
	// The names of those tensors, under which their gradients go.
	matrixName, biasName, headNormName string
}

func (w *weights) free() { release(w.memory) }

var formats = map[gguf.Type]kernel.Format{gguf.F32: kernel.F32, gguf.F16: kernel.F16, gguf.Q8_0: kernel.Q8, gguf.Q4_0: kernel.Q4}

// loadWeights takes a part of a checked shard's tensors. Without a file, every weight is zero.
func loadWeights(spec model.ShardSpec, keep part, file map[string]gguf.Tensor) (*weights, error) {
	w := &weights{matrices: map[string]*linear{}, vectors: map[string][]float32{}}
	var matrices []gguf.Tensor
	for _, t := range spec.Tensors() {
		stored, found := file[t.Name]
		if !found {
			stored.Info = t.Info(spec.Quant)
		}
		switch {
		case !keep.has(t):
		case t.Role == model.Matrix:
			matrices = append(matrices, unstack(stored, t.Experts)...)
		case t.Role == model.Vector:
			for _, vector := range unstack(stored, t.Experts) {
				w.vectors[vector.Name] = floats(vector)
			}
		}
	}
	if err := w.pack(matrices); err != nil {
		return nil, err
	}
	for index := keep.layers.First; index < keep.layers.End; index++ {
		w.addLayer(spec.Config.Layer(spec.Layers.First+index), index)
	}
	if keep.ends {
		w.addHead(spec.Config)
	}
	return w, nil
}

// floats decodes a vector, which is zeros if it has no data.
func floats(t gguf.Tensor) []float32 {
	values := make([]float32, t.Rows*t.Cols)
	gguf.F32.Decode(values[:len(t.Data)/4], t.Data)
	return values
}

// pack lays the matrices out one after another.
func (w *weights) pack(matrices []gguf.Tensor) (err error) {
	size := 0
	for _, m := range matrices {
		size += formats[m.Type].PackedBytes(m.Rows, m.Cols)
	}
	if size == 0 {
		return nil
	}
	if w.memory, err = reserve(size, "the weights"); err != nil {
		return err
	}
	preferHugePages(w.memory)
	rest := w.memory
	for _, m := range matrices {
		format := formats[m.Type]
		packed := &linear{Matrix: kernel.NewMatrix(format, m.Rows, m.Cols, rest)}
		w.matrices[m.Name], rest = packed, rest[format.PackedBytes(m.Rows, m.Cols):]
		for r := 0; r < m.Rows && m.Data != nil; r++ {
			packed.SetRow(r, m.Data[r*format.RowBytes(m.Cols):])
		}
		dropPages(m.Data)
	}
	return nil
}

// addLayer appends the layer that has an index in the shard.
func (w *weights) addLayer(layer model.Layer, index int) {
	var sites []site
	for number, described := range layer.Sites() {
		s := site{Site: described, id: SiteID{Layer: len(w.sites), Site: number}, inShard: SiteID{Layer: index, Site: number}}
		for _, p := range described.Projections {
			matrix, bias := model.LayerTensor(index, p.Name+".weight"), model.LayerTensor(index, p.Name+".bias")
			headNorm := model.LayerTensor(index, p.HeadNorm+".weight")
			s.projections = append(s.projections, projection{w.matrices[matrix], p.Outputs, w.vectors[bias], w.vectors[headNorm], matrix, bias, headNorm})
		}
		sites = append(sites, s)
	}
	w.sites = append(w.sites, sites)
	for i, s := range layer {
		w.sublayers = append(w.sublayers, sublayer{s.Kind, &sites[2*i], &sites[2*i+1], w.newRouted(s.Routed, index), w.newMixing(s, index)})
	}
}

func (w *weights) newMixing(s model.Sublayer, index int) mixing {
	m := mixing{window: s.Window, noRope: s.NoRope, parameters: map[string][]float32{}, inShard: index}
	for _, p := range s.Parameters {
		m.parameters[p.Name] = w.vectors[model.LayerTensor(index, p.Name)]
	}
	if pages, has := pagesOf(s); has {
		m.pages, m.cached = pages, w.cached[pages]
		w.cached[pages]++
	}
	return m
}

func (w *weights) addHead(c model.Config) {
	for _, name := range c.HeadMatrices() {
		m := w.matrices[name]
		w.head = append(w.head, site{projections: []projection{{matrix: m, outputs: m.Rows(), matrixName: name}}})
	}
}
