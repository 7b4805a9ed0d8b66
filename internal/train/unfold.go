package train

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/peft"
)

// An adapter was trained on the stream before the norm's scale, and peft gives it the stream after. Where a scale is zero,
// no adapter could read what this one did, so the scale becomes this: too small to change what the model's own matrices give,
// and a power of two, which bf16 holds exactly.
const leastScale = 0x1p-40

// Where a norm is stored less 1, f32 has no smaller scale than this.
const leastCentredScale = 0x1p-24

// NormScales are the scales that a model's shards have folded into their matrices, by the names of model.Config.Tensors.
type NormScales map[string][]float32

// ReadNorms reads those of the layers.
func ReadNorms(checkpoint *model.Checkpoint) (NormScales, error) {
	norms := NormScales{}
	for _, t := range checkpoint.Config.Tensors() {
		if t.Role == model.FoldedNorm && t.Layer >= 0 {
			norms[t.Name] = make([]float32, t.Rows)
			if err := checkpoint.Read(t.Name, 0, norms[t.Name]); err != nil {
				return nil, err
			}
		}
	}
	return norms, nil
}

// Unfold adds a stage's final piece to an adapter of the original model, by undoing what made the stage's shard: see model.Tensor.
func Unfold(into *peft.Adapter, piece []byte, layers model.Range, basis *haar.Transform, norms NormScales) error {
	c, rank := into.Config, into.Rank
	values, err := Values(piece, c, layers, rank)
	if err != nil {
		return err
	}
	q := make([]float64, c.Width*c.Width)
	defer clear(q)
	for i := range c.Width {
		q[i*c.Width+i] = 1
	}
	basis.MulRight(q)
	sites, perLayer := engine.SplitAdapter(c, layers, rank, values), len(c.Layer(0).Sites())
	taken := make([]int, len(sites)) // matrices of each site
	for _, t := range c.ShardTensors(layers) {
		if t.Layer < 0 || t.Role != model.Matrix || t.Routed {
			continue
		}
		site := t.Layer*perLayer + t.Site
		down, up := sites[site].Down.Values[taken[site]*rank*t.Cols:][:rank*t.Cols], sites[site].Ups[taken[site]].Values
		taken[site]++
		if t.Reads {
			if len(norms[t.Norm]) != t.Cols {
				return errors.New("the scales of the norms are not this model's")
			}
			down = turnBack(down, q, c.Width)
			for i, scale := 0, nonZero(into, t.Norm, norms[t.Norm]); i < len(down); i++ {
				down[i] /= scale[i%t.Cols]
			}
		}
		if t.Writes {
			up = turnBack(up, q, c.Width)
		}
		b := make([]float32, len(up))
		for i := range b {
			b[i] = up[i%rank*t.Rows+t.GGUFRow(i/rank)] / float32(cmp.Or(t.Scale, 1))
		}
		into.Matrices[t.Source] = peft.Factors{A: down, B: b}
	}
	return nil
}

// nonZero returns a norm's scales with none under leastScale, and has the adapter replace the norm if that changes any.
func nonZero(adapter *peft.Adapter, name string, scales []float32) []float32 {
	scales, least := slices.Clone(scales), max(leastScale, leastCentredScale*adapter.Config.NormOffset(name))
	for i, scale := range scales {
		if float32(math.Abs(float64(scale))) < least {
			scales[i], adapter.Norms[name] = least, scales
		}
	}
	return scales
}

// turnBack returns rows times the transpose of q.
func turnBack(rows []float32, q []float64, width int) []float32 {
	turned := make([]float32, len(rows))
	for i := range turned {
		var sum float64
		row := rows[i-i%width:][:width]
		for k, v := range q[i%width*width:][:width] {
			sum += float64(row[k]) * v
		}
		turned[i] = float32(sum)
	}
	return turned
}
