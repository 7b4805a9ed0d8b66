package model

import (
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// The names of the tensors outside the layers.
const (
	Embedding = "token_embd.weight"
	FinalNorm = "output_norm.weight"
	Head      = "output.weight"
	// HeadMix is only in the shard of a tied model's entry. It applies the final norm's scale, which the embedding cannot absorb.
	HeadMix = "gimbal.head_mix.weight"
	// RopeDivisors has the number by which llama.cpp divides each of RoPE's frequencies.
	RopeDivisors = "rope_freqs.weight"
)

// LayerTensor names a part of a layer, such as Query+".weight".
func LayerTensor(layer int, part string) string { return fmt.Sprintf("blk.%d.%s", layer, part) }

// A Role says what a shard holds for a tensor.
type Role int

const (
	// Matrix is [outputs, inputs], in the shard's number format.
	Matrix Role = iota
	// Vector is a bias, the scale of a norm on a head, or a Parameter. It stays in f32.
	Vector
	// FoldedNorm is the scale of a norm on the stream. The matrices after it absorb it, and the shard holds ones.
	FoldedNorm
	// Unused is a vector that is there for llama.cpp alone.
	Unused
	// BlindKey is the bytes that an entry keeps in place of the matrices of a blind layer's site.
	BlindKey
)

// A Tensor is one of a model's or a shard's tensors, with the steps that make a shard's from the checkpoint's, W.
type Tensor struct {
	Name       string
	Role       Role
	Rows, Cols int // A vector is one column.
	// Layer counts from the first in the list, and is -1 outside the layers. Site is the number of a site in it.
	Layer, Site int

	// Source is W's name in the whole model. A matrix without one starts as the identity.
	Source string
	// Norm, unless empty, is the whole model's name for a scale g: W becomes W diag(g).
	Norm string
	// With Q as the secret basis, W becomes W Q if it Reads the stream, and Q' W if it Writes it.
	Reads, Writes bool
	// Interleaved is the size of a head if GGUF alternates the rows of each head's two halves, and otherwise 0.
	Interleaved int
	// Scale, unless 0, multiplies W.
	Scale float64

	// Delicate keeps a matrix in f16 in a q8_0 shard. A mixture's attention is: its errors would change many tokens' experts.
	Delicate bool
	// Routed is set for a mixture's router and experts, which go with a site but are not among its projections.
	Routed bool
	// Experts, unless 0, is how many matrices or biases the rows hold, one after another. Each is a W of its own.
	Experts int
}

// Len returns the number of elements.
func (t Tensor) Len() int64 { return int64(t.Rows) * int64(t.Cols) }

// GGUFRow returns where a GGUF file or a shard keeps one of transformers' rows.
func (t Tensor) GGUFRow(row int) int {
	if t.Interleaved == 0 {
		return row
	}
	within, half := row%t.Interleaved, t.Interleaved/2
	return row - within + 2*(within%half) + within/half
}

// Info returns the tensor's entry in a shard of a format.
func (t Tensor) Info(quant Quant) gguf.Info {
	info := gguf.Info{Name: t.Name, Rows: t.Rows, Cols: t.Cols}
	if t.Role == Matrix {
		info.Stacked = t.Experts
	}
	switch {
	case t.Role == BlindKey:
		info.Type, info.Rows, info.Cols = gguf.I8, 1, t.Rows
	case t.Role != Matrix && t.Experts > 0:
		info.Type, info.Rows, info.Cols = gguf.F32, t.Experts, t.Rows/t.Experts
	case t.Role != Matrix && t.Cols > 1:
		info.Type = gguf.F32
	case t.Role != Matrix:
		info.Type, info.Rows, info.Cols = gguf.F32, 1, t.Rows
	case quant == F32, t.Routed && t.Experts == 0: // A small error in a router changes which experts it chooses.
		info.Type = gguf.F32
	case quant == F16 || t.Cols%gguf.Q8BlockLen != 0 || t.Name == HeadMix || quant == Q8_0 && t.Delicate:
		info.Type = gguf.F16
	case quant == Q4_0 && t.Layer >= 0: // The embedding and the head suffer most from four bits.
		info.Type = gguf.Q4_0
	default:
		info.Type = gguf.Q8_0
	}
	return info
}

// Tensors lists the whole model's tensors, under the names that Checkpoint.Read takes.
func (c Config) Tensors() []Tensor {
	embedding, finalNorm, head := c.outerTensors()
	tensors := []Tensor{embedding, finalNorm}
	if !c.TiedHead {
		tensors = append(tensors, head)
	}
	return append(tensors, c.layerTensors(Range{End: c.Layers})...)
}

// ShardTensors lists the tensors of a stage's shard, in the file's order.
func (c Config) ShardTensors(layers Range) []Tensor {
	embedding, finalNorm, head := c.outerTensors()
	tensors := []Tensor{embedding, head, finalNorm}
	if !layers.Entry() {
		tensors = []Tensor{{Name: Embedding, Role: Unused, Rows: c.Width, Cols: 1, Layer: -1}, finalNorm}
	}
	if c.RopeScaling != nil {
		tensors = append(tensors, Tensor{Name: RopeDivisors, Role: Unused, Rows: c.RopeDims() / 2, Cols: 1, Layer: -1})
	}
	return append(tensors, c.layerTensors(layers)...)
}

// HeadMatrices names the matrices of the entry's shard that follow the final norm, in the order of their use.
func (c Config) HeadMatrices() []string {
	if c.TiedHead {
		return []string{HeadMix, Embedding}
	}
	return []string{Head}
}

func (c Config) outerTensors() (embedding, finalNorm, head Tensor) {
	embedding = Tensor{Name: Embedding, Source: Embedding, Rows: c.Vocab, Cols: c.Width, Layer: -1, Reads: true}
	finalNorm = Tensor{Name: FinalNorm, Source: FinalNorm, Role: FoldedNorm, Rows: c.Width, Cols: 1, Layer: -1}
	head = Tensor{Name: Head, Source: Head, Rows: c.Vocab, Cols: c.Width, Layer: -1, Norm: FinalNorm, Reads: true}
	embedding.Scale, head.Scale = c.outerScales()
	if c.TiedHead {
		head.Name, head.Source, head.Rows, head.Writes = HeadMix, "", c.Width, true
	}
	return embedding, finalNorm, head
}

func (c Config) layerTensors(layers Range) (tensors []Tensor) {
	for layer := range layers.Len() {
		described := c.Layer(layers.First + layer)
		for number, site := range described.Sites() {
			ofSite := c.siteTensors(site, layers.First+layer)
			if site.Reads() {
				for _, p := range described[number/2].Parameters {
					ofSite = append(ofSite, Tensor{Name: p.Name, Role: Vector, Rows: p.Rows, Cols: p.Cols})
				}
			}
			if routed := described[number/2].Routed; routed != nil {
				ofSite = append(ofSite, c.routedTensors(routed, layers.First+layer, site.Reads())...)
			}
			for _, t := range ofSite {
				t.Layer, t.Site = layer, number
				t.Name, t.Source = LayerTensor(layer, t.Name), LayerTensor(layers.First+layer, t.Name)
				tensors = append(tensors, t)
			}
		}
	}
	return tensors
}

// siteTensors gives names within the layer.
func (c Config) siteTensors(site Site, layer int) []Tensor {
	var tensors, headNorms []Tensor
	norm := ""
	if site.Reads() {
		norm = LayerTensor(layer, site.Norm+".weight")
		tensors = append(tensors, Tensor{Name: site.Norm + ".weight", Role: FoldedNorm, Rows: site.Inputs, Cols: 1})
	}
	for _, p := range site.Projections {
		t := Tensor{Name: p.Name + ".weight", Rows: p.Outputs, Cols: site.Inputs, Norm: norm, Reads: site.Reads(), Writes: !site.Reads()}
		t.Scale, t.Delicate = c.projectionScale(site, p), c.IsMixture() && slices.Contains([]string{Query, Key, Value, Output}, p.Name)
		if p.Rotary && !c.RopeHalves() {
			t.Interleaved = c.HeadDim
		}
		tensors = append(tensors, t)
		if p.Bias {
			tensors = append(tensors, Tensor{Name: p.Name + ".bias", Role: Vector, Rows: t.Rows, Cols: 1, Writes: t.Writes, Interleaved: t.Interleaved, Scale: t.Scale})
		}
		if p.HeadNorm != "" {
			headNorms = append(headNorms, Tensor{Name: p.HeadNorm + ".weight", Role: Vector, Rows: c.HeadDim, Cols: 1, Interleaved: t.Interleaved})
		}
	}
	return append(tensors, headNorms...)
}
