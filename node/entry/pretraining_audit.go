package entry

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

const (
	// Training waits during an audit, so the next one comes after so many times as long: sooner if a holder is suspected.
	auditRest, suspectAuditRest = 50, 10
	// A route has this long for an audit, and a few times what a minibatch takes.
	leastAuditTimeout = 2 * time.Second
	// A route is judged alone by moving its states so far that the loss should change by this much for each target.
	slopeNats = 0.005
)

// Replicas are in f32 and their frames have at least 16 bits, so honest gradients differ by far less.
var gradientTolerance = audit.Tolerance{Typical: 0.05}

// A gradientAudit sends one example round several routes, as a minibatch that no step follows. It runs between two rounds,
// when every holder of a stage has the same weights, so the whole gradients that come back must be the same.
type gradientAudit struct {
	*pretrainer
	ctx     context.Context
	terms   pretrain.Terms
	example train.Sequence
	timeout time.Duration
}

// auditIfDue returns what it has isolated, in words, if anything.
func (p *pretrainer) auditIfDue(ctx context.Context, round int) string {
	p.isolation.expire()
	p.mu.Lock()
	suspect, sample, rest := p.suspect, p.sample, time.Duration(auditRest)
	a := gradientAudit{pretrainer: p, ctx: ctx, terms: sample.Terms, timeout: leastAuditTimeout + 3*p.usual}
	if suspect != "" {
		rest = suspectAuditRest
	}
	due := len(sample.Minibatch.Sequences) > 0 && time.Since(p.auditedAt) >= rest*p.auditTook
	if due {
		p.suspect = ""
	}
	p.mu.Unlock()
	if !due {
		return ""
	}
	began, router := time.Now(), p.lineup.current().router
	a.terms.Round, a.example = round, sample.Minibatch.Sequences[0]
	self, holders := router.Candidates(anyNeed, among(p.crewOf(p.config.Coordinator.Current)))
	finding, err := p.auditor.Audit(audit.Ring{
		Entry: self, Stages: router.Stages, Holders: holders, Operators: router.Topology.Operators(), Suspect: suspect, Run: a.trace, Canary: a.slopeHolds,
	})
	if p.auditedAt, p.auditTook = time.Now(), time.Since(began); err != nil {
		p.config.Log.Debug("an audit of gradients was not completed", "error", err)
	}
	if !finding.Compared {
		return ""
	}
	if p.counts.done.Add(1); finding.Agreed {
		return ""
	}
	p.counts.disagreements.Add(1)
	switch {
	case finding.Holder != "":
		p.isolation.isolate(finding.Holder, wrongGradientsReason)
		p.auditTook = 0 // It may have had company.
		return p.describeIsolated(finding.Holder, wrongGradientsReason)
	case finding.Link != transform.LinkID{}:
		p.isolation.act(finding)
		return "audits have isolated a link that spoils gradients, and cannot tell which end is at fault"
	}
	p.isolation.act(finding)
	p.auditTook /= auditRest / suspectAuditRest
	return ""
}

// run moves the entry's states by so many times a direction. It returns the loss and, if it has none to move along, the gradient.
func (a *gradientAudit) run(route routing.Route, direction []float32, by float64) (loss float64, gradient []float32, err error) {
	ctx, cancel := context.WithTimeout(a.ctx, a.timeout)
	defer cancel()
	err = a.onRoute(ctx, route, a.terms, func(r *trainingRoute) error {
		minibatch := train.Minibatch{Sequences: []train.Sequence{a.example}}
		if direction == nil {
			minibatch.Rate = 1
		}
		r.onGradient = func(x []float32) { gradient = append(gradient, x...) }
		r.onStates = func(x []float32) {
			for i, d := range direction {
				x[i] += float32(by) * d
			}
		}
		outcome, err := r.runMinibatch(minibatch)
		if loss = outcome.Loss; err == nil && !outcome.IsFinite() {
			return links.ErrNotFinite
		}
		return err
	})
	if errors.Is(err, links.ErrNotFinite) {
		return math.NaN(), nil, nil
	}
	return loss, gradient, err
}

func (a *gradientAudit) trace(route routing.Route) (audit.Trace, error) {
	_, gradient, err := a.run(route, nil, 0)
	if gradient == nil {
		return nil, err
	}
	return audit.Trace{gradient}, err
}

// slopeHolds judges a route with no other to compare: along its gradient, its loss must change as fast as that says.
func (a *gradientAudit) slopeHolds(route routing.Route) (bool, error) {
	_, gradient, err := a.run(route, nil, 0)
	squares := train.Squares(gradient)
	if err != nil || squares == 0 {
		return false, err
	}
	expected := slopeNats * float64(train.Minibatch{Sequences: []train.Sequence{a.example}}.Targets())
	up, _, err := a.run(route, gradient, expected/squares)
	if err != nil {
		return false, err
	}
	down, _, err := a.run(route, gradient, -expected/squares)
	return math.Abs((up-down)/(2*expected)-1) < 0.25, err
}
