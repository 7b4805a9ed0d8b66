package report

import (
	"context"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// The methods.
const (
	methodPorts           = "ports"
	methodFolded          = "folded, orthogonal"
	methodFoldedStretched = "folded, not orthogonal"
)

const (
	sampledRows = 8
	// The long run is at a small width, and this many times longer than the others. Its end is then extrapolated.
	smallWidth, longRunFactor = 16, 100
	// lifetimeRotations is nine years of rotations at one every 30 seconds.
	lifetimeRotations = 10_000_000
)

// A Drift is how far repeated transforms at one boundary move the model.
type Drift struct {
	// Method is "ports", or the paper's folding of transforms into the weights, and Format how those are stored.
	Method     string `json:"method"`
	Format     string `json:"format"`
	Transforms int    `json:"transforms"`
	// Estimated says that the error was measured on sampled rows, and random errors of that size were then scored.
	// Otherwise a real link was rotated and scored.
	Estimated bool `json:"estimated"`
	// RelativeError is that of a state which crosses the boundary.
	RelativeError    float64 `json:"relative_error"`
	PerplexityChange float64 `json:"perplexity_change"`
	JensenShannon    float64 `json:"jensen_shannon"`
}

// findings is what measureDriftAndCost returns.
type findings struct {
	Intact float64
	Drift  []Drift
	Cost   Cost
}

// measureDriftAndCost rotates a real link so many times, and follows sampled rows through so many transforms.
func measureDriftAndCost(ctx context.Context, lab *attacker.Lab, rotations, transforms int) (f findings, err error) {
	// With any other format, the rounding of activations would hide the drift.
	network, err := lab.Start(ctx, attacker.Layout{Quant: model.F32})
	if err != nil {
		return f, err
	}
	copies, err := attacker.StealFrom(network, 0)
	if err != nil {
		return f, err
	}
	intact, boundary := attacker.Stitch(copies), (len(copies)-1)/2
	link, err := rotate(ctx, lab, copies[boundary], copies[boundary+1], rotations)
	if err != nil {
		return f, err
	}
	estimates, err := estimate(ctx, lab, transforms)
	if err != nil {
		return f, err
	}
	truth := intact.Bridges[boundary]
	moved := dense.Norm(link.bridge.Clone().Add(-1, truth).Data) / dense.Norm(truth.Data)
	f.Drift = append([]Drift{{Method: methodPorts, Format: "f32", Transforms: rotations, RelativeError: moved}}, estimates...)
	models := make([]attacker.Model, len(f.Drift))
	for i, drift := range f.Drift {
		drifted := attacker.Pipeline{Shards: intact.Shards, Bridges: slices.Clone(intact.Bridges)}
		if drifted.Bridges[boundary] = link.bridge; drift.Estimated {
			drifted.Bridges[boundary] = disturb(lab, truth, drift.RelativeError)
		}
		models[i] = drifted
	}
	if err := f.score(ctx, network, models); err != nil {
		return f, err
	}
	if err := network.Close(); err != nil {
		return f, err
	}
	f.Cost, err = measureCost(ctx, lab, link)
	return f, err
}

func (f *findings) score(ctx context.Context, scorer attacker.Scorer, models []attacker.Model) error {
	distances, err := scorer.Compare(ctx, models...)
	if err != nil {
		return err
	}
	for i, distance := range distances {
		f.Drift[i].PerplexityChange, f.Drift[i].JensenShannon = distance.Perplexity, distance.JensenShannon
	}
	f.Intact, err = scorer.Intact(ctx)
	return err
}

// estimate finds each method's relative error.
func estimate(ctx context.Context, lab *attacker.Lab, transforms int) ([]Drift, error) {
	variants := []foldVariant{{"f32", true}, {"f16", true}, {"bf16", true}, {"f32", false}, {"f16", false}, {"bf16", false}}
	wide := newFolding(variants, lab.Config.Width, sampledRows, lab.Rand)
	err := wide.runTo(ctx, transforms, func(done int) { lab.Progress("folding transforms", int64(done), int64(transforms)) })
	if err != nil {
		return nil, err
	}
	lifetime, err := extrapolate(ctx, lab, transforms)
	// A port's rows go through the same arithmetic as the first variant's.
	drifts := []Drift{
		{Method: methodPorts, Format: "f32", Transforms: transforms, Estimated: true, RelativeError: wide.drift(0)},
		{Method: methodPorts, Format: "f32", Transforms: lifetimeRotations, Estimated: true, RelativeError: lifetime},
	}
	for i, l := range variants {
		drift := Drift{Method: methodFoldedStretched, Format: l.format, Transforms: transforms, Estimated: true, RelativeError: wide.drift(i)}
		if l.orthogonal {
			drift.Method = methodFolded
		}
		// Weights that have overflowed are as wrong as can be.
		if !(drift.RelativeError < 1e3) {
			drift.RelativeError = 1e3
		}
		drifts = append(drifts, drift)
	}
	return drifts, err
}

// extrapolate fits a power law to a long run of small ports, and returns their error after lifetimeRotations.
func extrapolate(ctx context.Context, lab *attacker.Lab, transforms int) (float64, error) {
	long := transforms * longRunFactor
	small := newFolding([]foldVariant{{"f32", true}}, smallWidth, sampledRows, lab.Rand)
	var errs [2]float64
	for i, count := range []int{transforms, long} {
		err := small.runTo(ctx, count, func(done int) { lab.Progress("rotating small ports", int64(done), int64(long)) })
		if err != nil {
			return 0, err
		}
		errs[i] = small.drift(0)
	}
	exponent := math.Log(errs[1]/errs[0]) / math.Log(longRunFactor)
	return errs[1] * math.Pow(lifetimeRotations/float64(long), exponent), nil
}

// disturb adds independent errors to a bridge, as many roundings do, so that it moves a state by so much of its length.
func disturb(lab *attacker.Lab, bridge dense.Matrix, relative float64) dense.Matrix {
	disturbed := bridge.Clone()
	for i := range disturbed.Data {
		disturbed.Data[i] += float32(relative / math.Sqrt(float64(bridge.Cols)) * lab.Rand.NormFloat64())
	}
	return disturbed
}
