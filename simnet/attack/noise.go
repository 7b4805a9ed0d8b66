package attack

import (
	"math"
	"math/rand/v2"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

type noisyRing struct {
	truth  attacker.Pipeline
	level  float64
	chain  bool
	random *rand.Rand
}

func (n *network) Noisy(level float64) attacker.NoisyRing {
	return &noisyRing{truth: n.truth, level: level, chain: n.chain, random: rand.New(rand.NewPCG(n.options.Seed, math.Float64bits(level)))}
}

func (r *noisyRing) Arrivals(prompt []int32) (arrivals []dense.Matrix, err error) {
	x, err := r.truth.Shards[0].Embed(prompt)
	for from := 0; from < len(r.truth.Shards) && err == nil; from++ {
		err = r.truth.Shards[from].Forward(x)
		if x = dense.Mul(x, r.truth.Bridges[from]); !r.chain || from < len(r.truth.Shards)-1 {
			x.AddNoise(r.level, r.random)
		}
		arrivals = append(arrivals, x.Clone())
	}
	return arrivals, err
}

func (r *noisyRing) Predict(tokens []int32, each func(int, []float32)) error {
	arrivals, err := r.Arrivals(tokens)
	if err != nil {
		return err
	}
	return r.truth.Shards[0].Logits(arrivals[len(arrivals)-1], each)
}
