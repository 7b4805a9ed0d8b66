// Package cheat runs holders that return wrong activations against an entry's real audits.
package cheat

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/transform"
)

// Options describes a trial of the audits. Every field has a default.
type Options struct {
	// Model is a Hugging Face name or a folder.
	Model string
	// Seed chooses who cheats, and when. The entry's audits are drawn afresh, as a real one's are.
	Seed uint64
	// HonestAudits are run while nobody cheats (100), and MaxAudits bounds those of each cheat (150).
	HonestAudits, MaxAudits int
	// Progress, unless nil, hears how far a step has come.
	Progress func(step string, done, total int64)
}

// A Report says how the audits fared. Distances are relative errors between two routes' states.
type Report struct {
	Model  string    `json:"model"`
	Cheats []Outcome `json:"cheats"`
	// HonestBlamed counts the honest holders and links that were isolated, beside a cheat or with none.
	HonestBlamed        int `json:"honest_blamed"`
	HonestAudits        int `json:"honest_audits"`
	HonestDisagreements int `json:"honest_disagreements"`
	// Tolerance bounds an audit's median distance. The others are the middle and the greatest of the honest audits'
	// medians, and the greatest distance of any one honest token.
	Tolerance        float64 `json:"tolerance"`
	HonestMedian     float64 `json:"honest_median"`
	HonestHighest    float64 `json:"honest_highest"`
	HonestWorstToken float64 `json:"honest_worst_token"`
	Seconds          float64 `json:"seconds"`
}

// An Outcome is what the audits made of one cheat.
type Outcome struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Stage       int    `json:"stage"`
	// Isolated is "the cheat", "its link", "an honest peer", "an honest link" or "nothing".
	Isolated string `json:"isolated"`
	// Audits were run until then, with Sessions in all.
	Audits   int `json:"audits"`
	Sessions int `json:"sessions"`
	// Distance is the median one in the first audit that disagreed. It is 0 if none did, or the states were not finite.
	Distance float64 `json:"distance"`
}

// Run starts a swarm in q8_0 with three holders of each stage after the entry, audits it while all are honest, and then has one cheat in each way in turn.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	if o.HonestAudits < 0 || o.MaxAudits < 0 {
		return nil, errors.New("a number of audits cannot be negative")
	}
	if o.Progress == nil {
		o.Progress = func(string, int64, int64) {}
	}
	dir, err := os.MkdirTemp("", "gimbal-cheat-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	r := &Report{Model: cmp.Or(o.Model, publish.DefaultModel), HonestAudits: cmp.Or(o.HonestAudits, 100)}
	trial, err := startTrial(ctx, publish.Options{Model: r.Model, Out: dir, Progress: o.Progress}, o.Seed)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, trial.Close()) }()
	began := time.Now()
	if err := r.auditHonest(ctx, trial, o.Progress); err != nil {
		return nil, err
	}
	for _, kind := range strategies(trial.swarm.Manifest.Config) {
		outcome, err := trial.run(ctx, kind, cmp.Or(o.MaxAudits, 150), func(audits, most int) { o.Progress("auditing "+kind.Name, int64(audits), int64(most)) })
		if err != nil {
			return nil, err
		}
		r.Cheats = append(r.Cheats, outcome)
		if outcome.blamesHonest() {
			r.HonestBlamed++
		}
	}
	r.Seconds = time.Since(began).Seconds()
	return r, nil
}

func (r *Report) auditHonest(ctx context.Context, trial *trial, progress func(string, int64, int64)) error {
	var medians []float64
	for i := range r.HonestAudits {
		finding, err := trial.audit(ctx)
		if err != nil {
			return err
		}
		medians, r.HonestWorstToken = append(medians, finding.Typical), max(r.HonestWorstToken, finding.Worst)
		if !finding.Agreed {
			r.HonestDisagreements++
		}
		if finding.Holder != "" || finding.Link != (transform.LinkID{}) {
			r.HonestBlamed++
		}
		progress("auditing honest holders", int64(i+1), int64(r.HonestAudits))
	}
	slices.Sort(medians)
	r.Tolerance, r.HonestMedian, r.HonestHighest = trial.tolerance().Typical, medians[len(medians)/2], medians[len(medians)-1]
	return nil
}
