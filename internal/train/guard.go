package train

import (
	"fmt"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

const (
	// notFinite stands for any norm from there up, since JSON has no NaN.
	notFinite = 1e15
	// A gain is outsized at so many times its recent median, or at firstLimit while there is none.
	outsized, firstLimit = 20, 1e4
	remembered           = 9
	clipNorm             = 1
)

// Squares returns the sum of the squares of x.
func Squares(x []float32) float64 {
	tier, _ := kernel.Chosen() // All tiers give the same sum, and opening a stage reports the error.
	return tier.SumSquares(x)
}

// Norm turns a sum of squares into a length that JSON can carry.
func Norm(squares float64) float64 {
	if norm := math.Sqrt(squares); norm < notFinite {
		return norm
	}
	return notFinite
}

// Norms are a stage's report on a minibatch: the lengths of the gradient that reached it, and of the values that it trains. Neither depends on a basis.
type Norms struct {
	Received float64 `json:"received"`
	Own      float64 `json:"own"`
}

// An Outcome is the loss and the gradient norms of one step.
type Outcome struct {
	// Loss is summed over the targets, and Sent is the length of its gradient as it left the entry.
	Loss, Sent float64
	Stages     []Norms
}

// IsFinite reports whether every gradient that crossed a link was finite.
func (o Outcome) IsFinite() bool {
	return o.Sent < notFinite && !slices.ContainsFunc(o.Stages, func(n Norms) bool { return n.Received >= notFinite })
}

// A Fault is why a step is dropped.
type Fault struct {
	// Stage is the one that sent the gradient. If it is 0, no holder is suspected.
	Stage int
	Cause string
}

// A GradientGuard remembers by how much each stage has lately multiplied a gradient's length, which varies far less from
// minibatch to minibatch than the length itself. The zero value has seen no step.
type GradientGuard struct {
	// Gains has a row for each step.
	Gains [][]float64 `json:"gains,omitempty"`
}

// Check returns the step to take after a minibatch that learns, or the first fault on the gradient's way back.
func (g *GradientGuard) Check(minibatch Minibatch, o Outcome) (Step, *Fault) {
	gains, fault := g.examine(o)
	if fault != nil {
		return Step{}, fault
	}
	g.Gains = append(g.Gains[max(len(g.Gains)-remembered+1, 0):], gains)
	var squares float64
	for _, norms := range o.Stages {
		squares += norms.Own * norms.Own
	}
	mean := 1 / float64(minibatch.Targets())
	return Step{Rate: minibatch.Rate, Scale: mean * min(clipNorm/(mean*math.Sqrt(squares)+1e-6), 1)}, nil
}

// Accepts reports whether a step would be taken, and remembers nothing.
func (g *GradientGuard) Accepts(o Outcome) bool {
	_, fault := g.examine(o)
	return fault == nil
}

func (g *GradientGuard) examine(o Outcome) (gains []float64, _ *Fault) {
	if !(o.Loss < notFinite && o.Sent < notFinite) {
		return nil, &Fault{Cause: "the loss was not finite"}
	}
	check := func(stage int, what string, from, to float64) *Fault {
		gain, limit := to/max(from, 1e-30), g.limit(len(gains))
		switch gains = append(gains, gain); {
		case !(to >= 0 && to < notFinite):
			return &Fault{stage, fmt.Sprintf("%s was not finite", what)}
		case gain > limit:
			return &Fault{stage, fmt.Sprintf("%s was outsized: %.3g times what it came from, where the limit is %.3g", what, gain, limit)}
		}
		return nil
	}
	sender, sent := 0, o.Sent
	for stage, norms := range slices.Backward(o.Stages) {
		if sender == 0 { // The entry knows what it sent, so a wrong report is the last stage's own.
			sender = stage
		}
		if fault := check(sender, fmt.Sprintf("the gradient that reached stage %d", stage), sent, norms.Received); fault != nil {
			return nil, fault
		}
		if fault := check(stage, fmt.Sprintf("the gradient of stage %d's own values", stage), norms.Received, norms.Own); fault != nil {
			return nil, fault
		}
		sender, sent = stage, norms.Received
	}
	return gains, nil
}

func (g *GradientGuard) limit(at int) float64 {
	var seen []float64
	for _, gains := range g.Gains {
		if at < len(gains) && gains[at] > 0 {
			seen = append(seen, gains[at])
		}
	}
	if len(seen) == 0 {
		return firstLimit
	}
	slices.Sort(seen)
	return outsized * seen[len(seen)/2]
}
