package engine

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/edsrzf/mmap-go"

	"github.com/gimbal/gimbal/internal/gguf"
	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// weights is a shard, repacked for the kernels.
type weights struct {
	layers []layer
	// The entry has the embedding, and either a head of its own or the mix that ties it.
	embedding, head, headMix linear
	memory                   mmap.MMap // holds every matrix
	// The same weights by name, for training.
	matrices map[string]*linear
	vectors  map[string][]float32
}

type layer struct {
	query, key, value, output linear
	gate, up, down            linear
	queryNorm, keyNorm        []float32
}

func (w *weights) free() { release(w.memory) }

// loadWeights packs a shard's matrices, less those that skip names. It may be nil.
func loadWeights(path string, c model.Config, layers model.Range, quant model.Quant, skip func(name string) bool) (w *weights, err error) {
	err = readShard(path, c, layers, quant, func(l *loader, _ map[string]gguf.Tensor) error {
		if w = l.weights; skip != nil {
			l.matrices = slices.DeleteFunc(l.matrices, func(m pendingMatrix) bool { return skip(m.src.Name) })
			maps.DeleteFunc(w.matrices, func(name string, _ *linear) bool { return skip(name) })
		}
		w.memory, err = l.pack()
		return err
	})
	return w, err
}

// readShard checks each of a shard's tensors against the model, and lends them to use.
func readShard(path string, c model.Config, layers model.Range, quant model.Quant, use func(*loader, map[string]gguf.Tensor) error) error {
	data, err := mapFile(path)
	if err != nil {
		return fmt.Errorf("shard %s: %w", path, err)
	}
	defer func() { _ = data.Unmap() }()
	file, err := gguf.Parse(data)
	if err != nil {
		return fmt.Errorf("shard %s: %w: fetch or publish it again", path, err)
	}
	l := loader{unread: maps.Clone(file.Tensors), quant: quant}
	if l.read(c, layers); l.err != nil {
		return fmt.Errorf("shard %s: %w: it is not the %s shard of this model's layers %d to %d", path, l.err, quant, layers.First, layers.End-1)
	}
	return use(&l, file.Tensors)
}

func mapFile(path string) (mmap.MMap, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	if info, err := f.Stat(); err == nil && info.Size() == 0 {
		return nil, errors.New("the file is empty: fetch or publish it again")
	}
	return mmap.Map(f, mmap.RDONLY, 0)
}

// loader takes tensors from a file as the model calls for them, and keeps the first error.
type loader struct {
	unread   map[string]gguf.Tensor
	quant    model.Quant
	blank    bool // there is no file, and every weight is zero
	weights  *weights
	matrices []pendingMatrix
	err      error
}

// pendingMatrix is checked but not yet packed.
type pendingMatrix struct {
	dst    *kernel.Matrix
	src    gguf.Tensor
	format kernel.Format
}

func (l *loader) read(c model.Config, layers model.Range) *weights {
	w := &weights{layers: make([]layer, layers.Len()), matrices: map[string]*linear{}, vectors: map[string][]float32{}}
	l.weights = w
	for i := range w.layers {
		l.layer(&w.layers[i], fmt.Sprintf("blk.%d.", i), c)
	}
	if layers.Entry() {
		l.linear(&w.embedding, "token_embd", c.Vocab, c.Width, false)
		if c.TiedHead {
			l.matrix(&w.headMix, "gimbal.head_mix", c.Width, c.Width, floatFormat(l.quant))
		} else {
			l.linear(&w.head, "output", c.Vocab, c.Width, false)
		}
	} else if l.unread["token_embd.weight"].Rows == 1 {
		delete(l.unread, "token_embd.weight") // a stand-in, which llama.cpp requires
	}
	l.unitNorm("output_norm.weight", c.Width)
	if c.RopeScaling != nil {
		l.floats("rope_freqs.weight", c.HeadDim/2) // for llama.cpp: here the config gives the frequencies
	}
	if len(l.unread) > 0 {
		l.fail("tensor %q has no place in the model", slices.Min(slices.Collect(maps.Keys(l.unread))))
	}
	return w
}

func (l *loader) layer(dst *layer, prefix string, c model.Config) {
	l.unitNorm(prefix+"attn_norm.weight", c.Width)
	l.linear(&dst.query, prefix+"attn_q", c.Heads*c.HeadDim, c.Width, c.QKVBias)
	l.linear(&dst.key, prefix+"attn_k", c.KVHeads*c.HeadDim, c.Width, c.QKVBias)
	l.linear(&dst.value, prefix+"attn_v", c.KVHeads*c.HeadDim, c.Width, c.QKVBias)
	l.linear(&dst.output, prefix+"attn_output", c.Width, c.Heads*c.HeadDim, c.OutBias)
	if c.QKNorm {
		dst.queryNorm = l.vector(prefix+"attn_q_norm.weight", c.HeadDim)
		dst.keyNorm = l.vector(prefix+"attn_k_norm.weight", c.HeadDim)
	}
	l.unitNorm(prefix+"ffn_norm.weight", c.Width)
	l.linear(&dst.gate, prefix+"ffn_gate", c.FFN, c.Width, c.MLPBias)
	l.linear(&dst.up, prefix+"ffn_up", c.FFN, c.Width, c.MLPBias)
	l.linear(&dst.down, prefix+"ffn_down", c.Width, c.FFN, c.MLPBias)
}

func (l *loader) linear(dst *linear, name string, rows, cols int, bias bool) {
	l.matrix(dst, name, rows, cols, l.format(name, cols))
	if bias {
		dst.bias = l.vector(name+".bias", rows)
	}
}

// format is the one in which a matrix must come. A q4_0 shard may keep any of them in q8_0.
func (l *loader) format(name string, cols int) kernel.Format {
	switch {
	case l.quant != model.Q8_0 && l.quant != model.Q4_0, cols%kernel.BlockSize != 0:
		return floatFormat(l.quant)
	case l.quant == model.Q8_0, l.unread[name+".weight"].Type == gguf.Q8_0:
		return kernel.Q8
	case l.blank && !strings.HasPrefix(name, "blk."): // as publishing keeps the embedding and the head
		return kernel.Q8
	default:
		return kernel.Q4
	}
}

func (l *loader) matrix(dst *linear, name string, rows, cols int, format kernel.Format) {
	types := [...]gguf.Type{kernel.F32: gguf.F32, kernel.F16: gguf.F16, kernel.Q8: gguf.Q8_0, kernel.Q4: gguf.Q4_0}
	src := l.take(gguf.Info{Name: name + ".weight", Type: types[format], Rows: rows, Cols: cols})
	dst.name, l.weights.matrices[name+".weight"] = name, dst
	l.matrices = append(l.matrices, pendingMatrix{&dst.Matrix, src, format})
}

// vector reads a weight that training may change.
func (l *loader) vector(name string, n int) []float32 {
	values := make([]float32, n)
	copy(values, l.floats(name, n))
	l.weights.vectors[name] = values
	return values
}

func (l *loader) floats(name string, n int) []float32 {
	data := l.take(gguf.Info{Name: name, Type: gguf.F32, Rows: 1, Cols: n}).Data
	values := make([]float32, len(data)/4)
	gguf.F32.Decode(values, data)
	return values
}

// unitNorm checks a scale that the engine never applies, since publishing folds it into the matrices.
func (l *loader) unitNorm(name string, n int) {
	if slices.ContainsFunc(l.floats(name, n), func(scale float32) bool { return scale != 1 }) {
		l.fail("tensor %q has scales other than 1", name)
	}
}

func (l *loader) take(want gguf.Info) gguf.Tensor {
	t, ok := l.unread[want.Name]
	delete(l.unread, want.Name)
	switch {
	case l.blank:
		return gguf.Tensor{Info: want}
	case !ok:
		l.fail("tensor %q is missing", want.Name)
	case t.Info != want:
		l.fail("tensor %q is %d x %d in %v, not %d x %d in %v", want.Name, t.Rows, t.Cols, t.Type, want.Rows, want.Cols, want.Type)
	default:
		return t
	}
	return gguf.Tensor{}
}

func (l *loader) fail(format string, args ...any) {
	if l.err == nil {
		l.err = fmt.Errorf(format, args...)
	}
}

// pack lays the matrices out in the order in which a token reads them.
func (l *loader) pack() (mmap.MMap, error) {
	size := 0
	for _, m := range l.matrices {
		size += m.format.PackedBytes(m.src.Rows, m.src.Cols)
	}
	memory, err := reserve(size, "the weights")
	if err != nil {
		return nil, err
	}
	preferHugePages(memory)
	rest := memory
	for _, m := range l.matrices {
		*m.dst = kernel.NewMatrix(m.format, m.src.Rows, m.src.Cols, rest)
		rest = rest[m.format.PackedBytes(m.src.Rows, m.src.Cols):]
		for r := 0; r < m.src.Rows && !l.blank; r++ {
			m.dst.SetRow(r, m.src.Data[r*m.format.RowBytes(m.src.Cols):])
		}
		dropPages(m.src.Data)
	}
	return memory, nil
}

// LayerOf returns the number, within its shard, of the layer that a tensor belongs to, or -1.
func LayerOf(name string) int {
	layer := -1
	_, _ = fmt.Sscanf(name, "blk.%d.", &layer) // Any other name leaves it.
	return layer
}
