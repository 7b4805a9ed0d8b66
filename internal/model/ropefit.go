package model

import (
	"errors"
	"math"
	"slices"
)

const (
	// Only the ratios of the two frequency factors to the original context matter, so any value serves. This is Llama 3's.
	fittedContext = 8192
	fitTolerance  = 1e-5 // relative; the divisors were computed in f32
)

func (c Config) readScaling(t stored) (*RopeScaling, error) {
	divisors := make([]float32, c.RopeDims()/2)
	if err := t.read(0, divisors); err != nil {
		return nil, err
	}
	return fitScaling(c.RopeFrequencies(), divisors)
}

// fitScaling recovers Llama 3's settings from what GGUF keeps: the divisor of each unscaled frequency.
// The share of a frequency that is kept is a line in its turns, clipped to [0, 1], so the steepest step lies on that line.
func fitScaling(frequencies, divisors []float32) (*RopeScaling, error) {
	s := RopeScaling{Factor: float64(slices.Max(divisors)), OriginalContext: fittedContext}
	if s.Factor == 1 && slices.Min(divisors) == 1 {
		return nil, nil
	}
	turns := func(i int) float64 { return fittedContext * float64(frequencies[i]) / (2 * math.Pi) }
	kept := func(i int) float64 { return (s.Factor/float64(divisors[i]) - 1) / (s.Factor - 1) }
	slope := func(first, last int) float64 { return (kept(first) - kept(last)) / (turns(first) - turns(last)) }
	first, last, steepest := 0, 0, 0.0
	for i := 1; i < len(divisors); i++ {
		if step := slope(i-1, i); step > steepest {
			first, last, steepest = i-1, i, step
		}
	}
	// Points further apart give the line more exactly.
	for first > 0 && kept(first-1) < 1 {
		first--
	}
	for last+1 < len(divisors) && kept(last+1) > 0 {
		last++
	}
	s.LowFreqFactor = turns(last) - kept(last)/slope(first, last)
	s.HighFreqFactor = s.LowFreqFactor + 1/slope(first, last)
	fits := Config{RopeTheta: 1, RopeScaling: &s}.validateRope() == nil
	for i, frequency := range frequencies {
		fits = fits && math.Abs(s.llama3(float64(frequency))*float64(divisors[i])/float64(frequency)-1) < fitTolerance
	}
	if !fits {
		return nil, errors.New("this RoPE scaling is not Llama 3's, and is not supported; give the model's folder instead")
	}
	return &s, nil
}
