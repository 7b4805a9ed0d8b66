package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// The types of RopeScaling, under transformers' names.
const (
	ropeLlama3       = "" // the release knew no other, and did not name it
	ropeLinear       = "linear"
	ropeYaRN         = "yarn"
	ropeLong         = "longrope"
	ropeProportional = "proportional"
)

// RopeScaling slows RoPE's frequencies, to stretch the context that a model was first trained on.
type RopeScaling struct {
	Type   string  `json:"type,omitempty"`
	Factor float64 `json:"factor"`
	// A pair that turns fewer than LowFreqFactor times in the original context is slowed by Factor, and one that turns more than
	// HighFreqFactor times is left alone. YaRN calls them beta_slow and beta_fast.
	LowFreqFactor   float64 `json:"low_freq_factor,omitempty"`
	HighFreqFactor  float64 `json:"high_freq_factor,omitempty"`
	OriginalContext int     `json:"original_context,omitempty"`
	// Truncate rounds the ends of YaRN's ramp outwards to whole pairs.
	Truncate bool `json:"truncate,omitempty"`
	// Magnitude, unless 0, multiplies the turned values of queries and keys.
	Magnitude float64 `json:"magnitude,omitempty"`
	// LongRoPE divides each frequency by one of these: Long's in a text that is longer than the original context.
	Short []float32 `json:"short,omitempty"`
	Long  []float32 `json:"long,omitempty"`
	// Pairs is how many of them proportional RoPE turns. The others have frequency 0.
	Pairs int `json:"pairs,omitempty"`
}

// RopeDims is how many of a head's values RoPE turns. They are its first.
func (c Config) RopeDims() int { return cmp.Or(c.PartialRope, c.HeadDim) }

// RopeMagnitude is what RoPE multiplies the turned values by.
func (c Config) RopeMagnitude() float32 {
	if c.RopeScaling == nil {
		return 1
	}
	return float32(cmp.Or(c.RopeScaling.Magnitude, 1))
}

// RopeFrequencies returns the angle per position of each of a head's RopeDims/2 pairs, with scaling applied.
func (c Config) RopeFrequencies() []float32 {
	frequencies := make([]float32, c.RopeDims()/2)
	for i := range frequencies {
		// Round where transformers rounds: an error in a frequency grows with the position.
		exponent := float32(2*i) / float32(c.RopeDims())
		frequencies[i] = c.scaleRope(i, float32(math.Pow(c.RopeTheta, float64(exponent))))
	}
	return frequencies
}

// scaleRope takes a pair's unscaled positions per radian.
func (c Config) scaleRope(pair int, period float32) float32 {
	s := c.RopeScaling
	switch {
	case s == nil:
		return 1 / period
	case s.Type == ropeLlama3:
		return float32(s.llama3(float64(1 / period)))
	case s.Type == ropeYaRN:
		kept := 1 - c.yarnRamp(pair)
		return float32(1/(float32(s.Factor)*period)*(1-kept)) + float32(1/period*kept)
	case s.Type == ropeLong && c.Context > s.OriginalContext:
		return 1 / (s.Long[pair] * period)
	case s.Type == ropeLong:
		return 1 / (s.Short[pair] * period)
	case s.Type == ropeProportional && pair >= s.Pairs:
		return 0
	}
	return 1 / period / float32(s.Factor)
}

func (s RopeScaling) llama3(frequency float64) float64 {
	turns := float64(s.OriginalContext) * frequency / (2 * math.Pi)
	kept := min(max((turns-s.LowFreqFactor)/(s.HighFreqFactor-s.LowFreqFactor), 0), 1)
	return frequency * (kept + (1-kept)/s.Factor)
}

// yarnRamp is 0 for a pair that is left alone, and 1 for one that is slowed in full.
func (c Config) yarnRamp(pair int) float32 {
	s, dims := c.RopeScaling, float64(c.RopeDims())
	pairThatTurns := func(times float64) float64 {
		return dims * math.Log(float64(s.OriginalContext)/(times*2*math.Pi)) / (2 * math.Log(c.RopeTheta))
	}
	low, high := pairThatTurns(s.HighFreqFactor), pairThatTurns(s.LowFreqFactor)
	if s.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	if low, high = max(low, 0), min(high, dims-1); low == high {
		high += 0.001
	}
	return min(max((float32(pair)-float32(low))/float32(high-low), 0), 1)
}

// The comparisons are written so that NaN fails them.
func (c Config) validateRope() error {
	s, pairs := c.RopeScaling, c.RopeDims()/2
	switch {
	case !(c.RopeTheta >= 1 && c.RopeTheta <= 1e15):
		return fmt.Errorf("the RoPE base is %g; it must be between 1 and 1e15", c.RopeTheta)
	case c.HeadDim%2 != 0:
		return fmt.Errorf("the head size is %d; RoPE needs an even one", c.HeadDim)
	case c.PartialRope != 0 && (c.PartialRope < 0 || c.PartialRope >= c.HeadDim || c.PartialRope%2 != 0 || !c.RopeHalves()):
		return fmt.Errorf("RoPE cannot turn %d of the %d values in a head of a %s model", c.PartialRope, c.HeadDim, c.Architecture)
	case s == nil:
		return nil
	case !slices.Contains([]string{ropeLlama3, ropeLinear, ropeYaRN, ropeLong, ropeProportional}, s.Type):
		return unsupportedRope(s.Type)
	case !(s.Factor >= 1 && s.Factor <= 1e6):
		return fmt.Errorf("the RoPE scaling factor is %g; it must be between 1 and 1e6", s.Factor)
	case s.Magnitude != 0 && !(s.Magnitude >= 1e-3 && s.Magnitude <= 1e3):
		return fmt.Errorf("RoPE's attention factor is %g; it must be between 0.001 and 1000", s.Magnitude)
	case s.Pairs < 0 || s.Pairs > pairs:
		return fmt.Errorf("RoPE cannot turn %d of a head's %d pairs", s.Pairs, pairs)
	case s.Type == ropeLinear || s.Type == ropeProportional:
		return nil
	case s.OriginalContext < 1 || s.OriginalContext > maxContext:
		return fmt.Errorf("RoPE scaling's original context is %d; it must be between 1 and %d", s.OriginalContext, maxContext)
	case s.Type == ropeLong:
		outside := func(factor float32) bool { return !(factor >= 1e-3 && factor <= 1e6) }
		if len(s.Short) != pairs || len(s.Long) != pairs || slices.ContainsFunc(slices.Concat(s.Short, s.Long), outside) {
			return fmt.Errorf("LongRoPE needs %d numbers between 0.001 and 1e6 in each of short_factor and long_factor", pairs)
		}
	case s.Type == ropeYaRN:
		if !(s.LowFreqFactor >= 1e-6 && s.LowFreqFactor <= s.HighFreqFactor && s.HighFreqFactor <= 1e6 && c.RopeTheta >= 2) {
			return errors.New("YaRN needs 1e-6 <= beta_slow <= beta_fast <= 1e6, and a RoPE base of at least 2")
		}
	case !(s.LowFreqFactor > 0 && s.LowFreqFactor < s.HighFreqFactor && s.HighFreqFactor <= 1e6):
		return errors.New("RoPE scaling needs 0 < low_freq_factor < high_freq_factor <= 1e6")
	}
	return nil
}

func unsupportedRope(name string) error {
	return fmt.Errorf("RoPE type %.40q is not supported; choose a model with default, linear, dynamic, llama3, yarn, longrope or proportional RoPE", name)
}

// RopeSwitch is the length past which a text has LongRoPE's long factors, for all its tokens. It is 0 in a model that never switches.
func (c Config) RopeSwitch() int {
	if s := c.RopeScaling; s != nil && s.Type == ropeLong && s.OriginalContext < c.Context {
		return s.OriginalContext
	}
	return 0
}

// IsLong reports whether a text of so many tokens passes RopeSwitch.
func (c Config) IsLong(tokens int) bool { return c.RopeSwitch() > 0 && tokens > c.RopeSwitch() }

// ShortRope returns the config whose RopeFrequencies are those of a text that is not long.
func (c Config) ShortRope() Config {
	c.Context = cmp.Or(c.RopeSwitch(), c.Context)
	return c
}
