package scenario

import (
	"math"
	"math/rand/v2"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

type noisyRing struct {
	truth  attack.Pipeline
	level  float64
	random *rand.Rand
}

func (n *network) Noisy(level float64) attack.NoisyRing {
	return &noisyRing{truth: n.truth, level: level, random: rand.New(rand.NewPCG(n.options.Seed, math.Float64bits(level)))}
}

func (r *noisyRing) Watch(stage int, prompt []int32) (in, out dense.Matrix, err error) {
	out, err = r.truth.Copies[0].Embed(prompt)
	for at := 0; at <= stage && err == nil; at++ {
		if at > 0 {
			out = r.cross(at-1, out)
		}
		in = out.Clone()
		err = r.truth.Copies[at].Forward(out)
	}
	return in, out, err
}

func (r *noisyRing) Predict(tokens []int32, each func(int, []float32)) error {
	last := len(r.truth.Copies) - 1
	_, out, err := r.Watch(last, tokens)
	if err != nil {
		return err
	}
	return r.truth.Copies[0].Logits(r.cross(last, out), each)
}

func (r *noisyRing) cross(from int, x dense.Matrix) dense.Matrix {
	x = dense.Mul(x, r.truth.Bridges[from])
	for i := range x.Rows {
		row := x.Row(i)
		spread := r.level * dense.Norm(row) / math.Sqrt(float64(x.Cols))
		for j := range row {
			row[j] += float32(spread * r.random.NormFloat64())
		}
	}
	return x
}
