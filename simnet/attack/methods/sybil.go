package methods

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

// protectedWindow is how many consecutive steps the paper's protected attacker has in which to hold every stage.
const protectedWindow = 3

// maxSeatings bounds one trial, which cannot be interrupted.
const maxSeatings = 100_000

type sybilParameters struct {
	stages, replicas, trials int
	share                    float64
	steps                    []int
}

// sybil keeps coming back under new keys, and runs the trials for each custody policy.
//
// It follows the paper's model. Each stage has so many seats, every seat is filled afresh at each step, and the
// applicant for a seat is the attacker with some probability. What the attacker then holds is decided by
// the admission code that entries run.
func sybil(flags *pflag.FlagSet) attacker.Run {
	var p sybilParameters
	flags.Float64Var(&p.share, "share", 0.01, "the attacker's `SHARE` of applicants, p")
	flags.IntVar(&p.replicas, "replicas", 3, "`SEATS` in each stage, R")
	flags.IntSliceVar(&p.steps, "steps", []int{10, 30, 100}, "after how many `STEPS` to count successes, T")
	flags.IntVar(&p.trials, "trials", 500, "how many `TRIALS` to run for each kind of custody")
	organiser := flags.Bool("organiser", true, "also have the organiser of an untrained model try for a stage that another has founded")
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		p.stages = lab.Stages
		if !(p.share >= 0 && p.share <= 1) || len(p.steps) == 0 || min(p.replicas, p.trials, slices.Min(p.steps)) < 1 {
			return attacker.Outcome{}, errors.New("--share must be from 0 to 1, and --replicas, --trials and --steps at least 1")
		}
		if float64(p.replicas)*float64(slices.Max(p.steps)) > maxSeatings {
			return attacker.Outcome{}, fmt.Errorf("--replicas times --steps must be at most %s", attacker.Figure(maxSeatings))
		}
		slices.Sort(p.steps)
		outcome := attacker.Outcome{Points: p.formulas(), Finding: fmt.Sprintf(
			"The attacker, with %g%% of the applicants for %d seats in each of %d stages, must hold each stage once by step %d.",
			100*p.share, p.replicas, p.stages, slices.Max(p.steps))}
		succeeded := false
		for _, kind := range custodyPolicies() {
			points, err := p.sample(ctx, lab, kind)
			if err != nil {
				return attacker.Outcome{}, err
			}
			last := points[len(points)-1].Values
			outcome.Points = append(outcome.Points, points...)
			outcome.Finding += fmt.Sprintf(" It does in %.0f%% of trials (%s).", 100*last["every_stage"], kind.name)
			succeeded = succeeded || last["every_stage"] > 0
		}
		outcome, err := scoreSybil(ctx, lab, outcome, succeeded)
		if err != nil || !*organiser {
			return outcome, err
		}
		return organise(ctx, lab, outcome)
	}
}

func organise(ctx context.Context, lab *attacker.Lab, outcome attacker.Outcome) (attacker.Outcome, error) {
	points, err := lab.Organise(ctx)
	outcome.Points = append(outcome.Points, points...)
	outcome.Finding += " The organiser of an untrained model has fooled one of a stage's three operators."
	for _, p := range points {
		result := "is refused"
		if p.Values[attacker.StagesTaken] > 0 {
			result = "gets the stage"
		}
		outcome.Finding += fmt.Sprintf(" When it %s, it %s.", p.Label, result)
	}
	return outcome, err
}

// scoreSybil scores the best model that the trials allow, on a real swarm. An attacker who has held every stage solves for
// the bridges. Any other has no working model, and is scored on the frequencies of its own text.
func scoreSybil(ctx context.Context, lab *attacker.Lab, trials attacker.Outcome, succeeded bool) (none attacker.Outcome, err error) {
	network, err := lab.Start(ctx, attacker.Layout{})
	if err != nil {
		return none, err
	}
	results := &attacker.Results{Scorer: network}
	results.Points = trials.Points
	point := attacker.Point{Series: "the model that it takes home", Label: "with every stage and known prompts", Tokens: 2 * lab.Config.Width}
	var model attacker.Model
	if succeeded {
		model, err = solveByKnownPrompts(ctx, lab, network, point.Tokens)
	} else {
		var text []int32
		text, err = network.Training(ctx, point.Tokens)
		model, point.Label, point.Tokens = attacker.NewUnigram(lab.Config.Vocab, text), "lacking a stage, from token frequencies", len(text)
	}
	if err != nil {
		return none, err
	}
	if err := results.Score(ctx, point, model); err != nil {
		return none, err
	}
	return results.Outcome(ctx, fmt.Sprintf("%s At its luckiest, %s, its model has a perplexity of %s.",
		trials.Finding, point.Label, attacker.Figure(results.Last().Perplexity)))
}

// formulas are the paper's approximations, which hold only while they are small.
func (p sybilParameters) formulas() (points []attacker.Point) {
	seats, stages := p.share*float64(p.replicas), float64(p.stages)
	for _, steps := range p.steps {
		points = append(points, sybilPoint("the paper's formulas", steps, map[string]float64{
			"every_stage":                min(1, math.Pow(seats*float64(steps), stages)),
			"every_stage_within_3_steps": min(1, float64(max(steps-protectedWindow+1, 0))*math.Pow(protectedWindow*seats, stages)),
		}))
		points[len(points)-1].Control = true
	}
	return points
}

func sybilPoint(series string, steps int, values map[string]float64) attacker.Point {
	values["steps"] = float64(steps)
	return attacker.Point{Series: series, Label: fmt.Sprintf("%d steps", steps), Values: values}
}

// sample returns, for each number of steps, the share of trials in which the attacker had reached each goal.
func (p sybilParameters) sample(ctx context.Context, lab *attacker.Lab, k custodyPolicy) (points []attacker.Point, err error) {
	for _, steps := range p.steps {
		points = append(points, sybilPoint(k.name, steps, map[string]float64{}))
	}
	g, err := newAdmissions(k, p.stages, lab.Rand)
	if err != nil {
		return nil, err
	}
	for trial := range p.trials {
		reached, err := p.trial(g)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		for i, steps := range p.steps {
			for goal, step := range reached {
				if step < steps {
					points[i].Values[goal]++
				}
			}
		}
		lab.Progress(k.name, int64(trial+1), int64(p.trials))
	}
	for _, counted := range points {
		for goal := range unreached() {
			counted.Values[goal] /= float64(p.trials)
		}
	}
	return points, nil
}

func unreached() map[string]int {
	return map[string]int{"every_stage": math.MaxInt, "every_stage_within_3_steps": math.MaxInt, "every_stage_but_the_entry": math.MaxInt}
}

// trial returns the first step at which the attacker reaches each goal.
func (p sybilParameters) trial(g *admissions) (map[string]int, error) {
	g.reset()
	reached, lastHeld := unreached(), slices.Repeat([]int{-protectedWindow}, p.stages)
	for step := range slices.Max(p.steps) {
		for seat := range p.stages * p.replicas {
			if g.random.Float64() < p.share {
				if err := g.apply(seat / p.replicas); err != nil {
					return nil, err
				}
			}
		}
		admitted, err := g.collect()
		if err != nil {
			return nil, err
		}
		for _, stage := range admitted {
			lastHeld[stage] = step
		}
		oldest := slices.Min(lastHeld)
		for goal, met := range map[string]bool{
			"every_stage":                oldest >= 0,
			"every_stage_within_3_steps": oldest >= 0 && oldest > step-protectedWindow,
			"every_stage_but_the_entry":  slices.Min(lastHeld[1:]) >= 0,
		} {
			if met {
				reached[goal] = min(reached[goal], step)
			}
		}
	}
	return reached, nil
}
