package model

import (
	"math"
	"math/rand/v2"
	"testing"
)

func llama3Scaling(factor, low, high float64, context int) RopeScaling {
	return RopeScaling{Factor: factor, LowFreqFactor: low, HighFreqFactor: high, OriginalContext: context}
}

func TestAnyLlama3ScalingIsRecoveredFromItsDivisors(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cases := []RopeScaling{llama3Scaling(8, 1, 4, 8192), llama3Scaling(32, 1, 4, 8192)} // Llama 3.1 and 3.2
	for range 300 {
		low := 0.5 + random.Float64()
		cases = append(cases, llama3Scaling(2+62*random.Float64(), low, low+0.1+8*random.Float64(), 64<<random.IntN(10)))
	}
	for _, scaling := range cases {
		for _, headDim := range []int{16, 64, 128} {
			c := Config{HeadDim: headDim, RopeTheta: 500000}
			plain := c.RopeFrequencies()
			c.RopeScaling = &scaling
			want, divisors := c.RopeFrequencies(), make([]float32, len(plain))
			for i := range divisors {
				divisors[i] = float32(float64(plain[i]) / scaling.llama3(float64(plain[i])))
			}
			var err error
			if c.RopeScaling, err = fitScaling(plain, divisors); err != nil {
				t.Fatalf("%+v with heads of %d: %v", scaling, headDim, err)
			}
			for i, got := range c.RopeFrequencies() {
				if math.Abs(float64(got/want[i])-1) > 1e-6 {
					t.Fatalf("%+v with heads of %d: frequency %d is %g, want %g", scaling, headDim, i, got, want[i])
				}
			}
			if divisors[0] = 1.5; headDim > 16 {
				if _, err := fitScaling(plain, divisors); err == nil {
					t.Fatalf("%v was accepted", divisors)
				}
			}
		}
	}
}
