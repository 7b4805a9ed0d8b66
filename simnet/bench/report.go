package bench

import "slices"

// A Report is one run.
type Report struct {
	Model string `json:"model"`
	// Processes counts the ring's stages and seats.
	Processes   int    `json:"processes"`
	BlindLayers int    `json:"blind_layers,omitempty"`
	Cores       int    `json:"cores"`
	Kernels     string `json:"kernels"`
	// BandwidthGBps is how fast all the cores together read memory.
	BandwidthGBps float64  `json:"bandwidth_gb_per_s"`
	Shrink        int      `json:"shrink"`
	Figures       []Figure `json:"figures"`
}

// A Figure is one measurement of Gimbal, beside its baseline if it has one.
type Figure struct {
	Row    string `json:"row"`
	Name   string `json:"name"`
	Unit   string `json:"unit"`
	Gimbal Spread `json:"gimbal"`
	// Against names the baseline. Ratio is Gimbal's median over the baseline's.
	Against  string  `json:"against,omitempty"`
	Baseline Spread  `json:"baseline,omitzero"`
	Ratio    float64 `json:"ratio,omitempty"`
	// Target bounds the ratio, or Gimbal's median where there is no baseline.
	Target *Target `json:"target,omitempty"`
	// Limit is the speed at which reading the weights and the cache once for each token would take all the memory bandwidth.
	Limit float64 `json:"limit,omitempty"`
	Note  string  `json:"note,omitempty"`
}

// A Spread sums up the rounds.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	Rounds int     `json:"rounds"`
}

// A Target is what the project aims for.
type Target struct {
	Bound  float64 `json:"bound"`
	AtMost bool    `json:"at_most"`
	Met    bool    `json:"met"`
}

func spread(samples ...float64) Spread {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	return Spread{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Rounds: n}
}

// against adds a baseline, unless it has no samples.
func (f Figure) against(name string, samples []float64) Figure {
	if len(samples) > 0 {
		f.Against, f.Baseline = name, spread(samples...)
		f.Ratio = f.Gimbal.Median / f.Baseline.Median
	}
	return f
}

// atLeast sets a target for the ratio, if there is one.
func (f Figure) atLeast(bound float64) Figure {
	if f.Against != "" {
		f.Target = &Target{Bound: bound, Met: f.Ratio >= bound}
	}
	return f
}

func (f Figure) atMost(bound float64) Figure {
	value := f.Gimbal.Median
	if f.Against != "" {
		value = f.Ratio
	}
	f.Target = &Target{Bound: bound, AtMost: true, Met: value <= bound}
	return f
}
