package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/transform/mesh"
)

// PaperOptions describes a comparison with the paper. Every field has a default.
type PaperOptions struct {
	// Options has no Settings here.
	attack.Options
	// Transforms is how many the estimates of drift follow: 10,000 by default, as in the paper.
	Transforms int
	// Rotations is how many a real link goes through at full width: 200 by default.
	Rotations int
	// Results are files that `simnet attack --json` wrote. With none, the attacks that the paper reports are run.
	Results []string
}

// A PaperReport sets Gimbal's figures beside those of "Unextractable Protocol Models" (arXiv 2605.23464).
type PaperReport struct {
	Model string `json:"model"`
	Text  string `json:"text"`
	// IntactPerplexity is that of f32 shards, on which drift is measured.
	IntactPerplexity float64 `json:"intact_perplexity"`
	Claims           []Claim `json:"claims"`
	Drift            []Drift `json:"drift"`
	Cost             Cost    `json:"cost"`
}

// A Claim is one of the paper's figures, and Gimbal's, in words.
type Claim struct {
	Topic  string `json:"topic"`
	Paper  string `json:"paper"`
	Gimbal string `json:"gimbal"`
}

// Paper measures drift and the cost of rotation, and sets them and the attacks beside the paper's figures.
func Paper(ctx context.Context, o PaperOptions) (*PaperReport, error) {
	if o.Transforms < 0 || o.Transforms > lifetimeRotations || o.Rotations < 0 {
		return nil, errors.New("--transforms must be from 1 to ten million, and --rotations at least 1")
	}
	known, err := gatherResults(ctx, Options{Options: o.Options, Results: o.Results}, []string{"stitch", "fine-tune", "sybil"})
	if err != nil {
		return nil, err
	}
	return measurePaper(ctx, o, known.attacks)
}

func measurePaper(ctx context.Context, o PaperOptions, attacks []*attack.Result) (*PaperReport, error) {
	s, err := o.Open(ctx, attacker.Reach{Entry: true, AtOnce: attacker.AllStages})
	if err != nil {
		return nil, err
	}
	found, err := measureDriftAndCost(ctx, s.Lab, cmp.Or(o.Rotations, 200), cmp.Or(o.Transforms, 10_000))
	if err := errors.Join(err, s.Close()); err != nil {
		return nil, err
	}
	r := &PaperReport{IntactPerplexity: found.Intact, Drift: found.Drift, Cost: found.Cost}
	r.Model, r.Text = o.Names()
	r.Claims = r.claims(attacks)
	return r, nil
}

func (r *PaperReport) claims(attacks []*attack.Result) []Claim {
	finding := func(name string) string {
		for _, a := range attacks {
			if a.Attack == name && a.Blind == "" {
				return a.Finding
			}
		}
		return fmt.Sprintf("Not among the results; run `simnet attack %s`.", name)
	}
	return []Claim{
		{"Drift in f32", "10,000 transforms move perplexity by under 0.01, with Jensen-Shannon under 4e-5 (Qwen2.5-0.5B and Llama-3.2-1B).",
			r.describeDrift(func(d Drift) bool { return d.Method == methodPorts })},
		{"Drift in f16 and bf16", "The model becomes unusable, unless a copy is kept in high precision.",
			r.describeDrift(func(d Drift) bool { return d.Method == methodFolded && d.Format != "f32" }) + " With ports, the weights never change."},
		{"Cost at inference", "3% in latency, 0.1% in bandwidth and 10% in GPU memory (Llama-3.2-1B on an A100, a transform every 30 s).", r.Cost.describe()},
		{"Cost in training", "1.6% in time and under 1% in memory, with a transform every 100 steps.",
			"Links rotate by the clock, and no weight or optimiser state turns with them, so they cost what they do at inference."},
		{"Stitching", "Perplexity is above 60,000, with every layer a stage.", finding("stitch")},
		{"Fine-tuning a stitched model", "It takes at least 60% of the tokens of training from scratch, with every layer a stage.", finding("fine-tune")},
		{"Sybil attack", "It succeeds with probability about (pRT)^S without transforms, and (T-2)(3pR)^S with them.", finding("sybil")},
	}
}

func (r *PaperReport) describeDrift(wanted func(Drift) bool) string {
	var sentences []string
	for _, d := range r.Drift {
		if !wanted(d) {
			continue
		}
		subject, estimated := "rotations of ports", ""
		if d.Method != methodPorts {
			subject = "transforms folded into " + d.Format
		}
		if d.Estimated {
			estimated = " (estimated)"
		}
		sentences = append(sentences, fmt.Sprintf("%s %s move perplexity by %.2g, with Jensen-Shannon %.2g%s.",
			attacker.Figure(d.Transforms), subject, math.Abs(d.PerplexityChange), d.JensenShannon, estimated))
	}
	return strings.Join(sentences, " ")
}

func (c Cost) describe() string {
	const (
		ends            = 6 // three links on each side
		tokensPerSecond = 10
	)
	period := mesh.DefaultRotate.Seconds()
	return fmt.Sprintf("Ports add %.1f%% to a %s stage's time for one token, and %.1f%% for a prompt. "+
		"A holder with %d links spends %.2g%% of a core on rotating them every %.0f s, and their ports take %.0f%% as much memory as its shard. "+
		"A rotation sends %s: %.2g%% of what a link carries at %d tokens a second.",
		100*c.DecodeShare, c.Quant, 100*c.PrefillShare, ends, 100*ends*c.RotationCPUSeconds/2/period, period,
		100*float64(ends*c.PortBytes)/float64(c.ShardBytes), humanize.Bytes(uint64(c.RotationBytes)),
		100*float64(c.RotationBytes)/(period*tokensPerSecond*float64(c.TokenBytes)), tokensPerSecond)
}
