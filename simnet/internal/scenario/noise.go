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

func (r *noisyRing) Arrivals(prompt []int32) (arrivals []dense.Matrix, err error) {
	x, err := r.truth.Copies[0].Embed(prompt)
	for from := 0; from < len(r.truth.Copies) && err == nil; from++ {
		err = r.truth.Copies[from].Forward(x)
		x = r.cross(from, x)
		arrivals = append(arrivals, x.Clone())
	}
	return arrivals, err
}

func (r *noisyRing) Predict(tokens []int32, each func(int, []float32)) error {
	arrivals, err := r.Arrivals(tokens)
	if err != nil {
		return err
	}
	return r.truth.Copies[0].Logits(arrivals[len(arrivals)-1], each)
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
