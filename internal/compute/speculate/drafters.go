package speculate

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/compute/sample"
)

// A Head guesses from the states that come back. It is quick, and often wrong.
type Head interface {
	// Step takes some texts, and the states from which their last tokens were drawn. It replaces those by guesses at the
	// next states, and returns the likeliest tokens after each text, best first. guessed says that the states are its own.
	Step(states []float32, texts [][]int32, guessed bool) ([][]sample.Rival, error)
}

// A Model is a small model with the same tokenizer.
type Model interface {
	// Draft returns the likeliest tokens after each text, best first. The texts start with so many known tokens.
	// It may leave out some at the end, but not the first.
	Draft(known int, texts [][]int32) ([][]sample.Rival, error)
	// Unread counts the known tokens that Draft would have to read, and Read takes in some of them.
	Unread(known []int32) int
	Read(known []int32) error
	// TokenTime is how long Draft takes for a few tokens.
	TokenTime() time.Duration
}

const (
	// maxUnread is how many known tokens a Model may have to read in the same step as it drafts.
	maxUnread = 8
	// offspring is what a drafted token is worth together with its rivals and the deeper guesses that come of it.
	offspring = 1.5
)

// The kinds of drafter. A later one knows better, and overrules an earlier one.
const (
	byHead = iota
	byModel
	drafterKinds
)

// A drafter is what one answer has learnt about a Head or a Model.
type drafter struct {
	// rows is the most texts in a step, and blur is about how far its logits are from the true ones.
	rows int
	blur float64
	// seconds is a step's time, and right is how often its favourite has been drawn.
	seconds float64
	right   odds
	// trust is in its claims for its favourites, and for its other tokens.
	trust [2]trust
}

var usualDrafters = [drafterKinds]drafter{
	byHead:  {rows: 8, blur: 0.8, right: 0.4},
	byModel: {rows: 6, blur: 0.6, right: 0.7},
}

// draft takes the step of the quickest drafter that pays, and reports whether there was one.
func (g *Guesser) draft(p *plan) bool {
	slices.SortStableFunc(p.open, func(a, b *node) int { return cmp.Compare(b.chance*b.fresh, a.chance*a.fresh) })
	if model := g.answer.Model; model != nil {
		g.drafters[byModel].seconds = model.TokenTime().Seconds()
	}
	for kind := range drafterKinds {
		d, gain := &g.drafters[kind], 0.0
		g.drafting = g.drafting[:0]
		for _, n := range p.open {
			if len(g.drafting) == d.rows || !g.canDraft(kind, n) {
				continue
			}
			chance := n.chance * float64(d.right)
			if len(n.children) > 0 {
				chance *= 1 - n.children[0].odds
			}
			if net := chance*n.fresh*offspring*p.tokenTime() - p.price()*p.row(); net > 0 && chance >= leastChance {
				g.drafting, gain = append(g.drafting, n), gain+net
			}
		}
		if gain > p.price()*p.route.shared(d.seconds) {
			g.step(kind)
			return true
		}
	}
	return false
}

func (g *Guesser) canDraft(kind int, n *node) bool {
	hasModel := g.answer.Model != nil && g.answer.Model.Unread(g.known) <= maxUnread
	switch {
	case slices.Contains(n.isDrafted[kind:], true):
		return false
	case kind == byModel:
		return hasModel
	case hasModel && g.plan.route.hasIdleTime() && g.drafters[byModel].right > g.drafters[byHead].right:
		return false // There is time for the better drafter, and the other's guesses would only take its rows.
	}
	return g.answer.Head != nil && len(g.stateBefore(n)) > 0
}

func (g *Guesser) stateBefore(n *node) []float32 {
	if n == g.root {
		return g.before
	}
	return n.parent.guessed
}

// step drafts the tokens after the chosen nodes. A drafter that fails is given up for the rest of the answer.
func (g *Guesser) step(kind int) {
	g.states = g.states[:0]
	for i, n := range g.drafting {
		g.textOf(n, i)
		g.states = append(g.states, g.stateBefore(n)...)
	}
	var lists [][]sample.Rival
	var err error
	if texts := g.texts[:len(g.drafting)]; kind == byModel {
		if lists, err = g.answer.Model.Draft(len(g.known), texts); err != nil {
			g.answer.Model = nil
			return
		}
	} else {
		d, began := &g.drafters[kind], g.answer.Now()
		if lists, err = g.answer.Head.Step(g.states, texts, g.drafting[0] != g.root); err != nil {
			g.answer.Head = nil
			return
		}
		d.seconds += (min(g.answer.Now().Sub(began).Seconds(), 2*d.seconds+1e-3) - d.seconds) / 4 // One stall moves it little.
	}
	for i, candidates := range lists {
		n := g.drafting[i]
		if width := len(g.before); kind == byHead {
			n.guessed = append(n.guessed, g.states[i*width:][:width]...)
		}
		g.adopt(n, kind, candidates)
	}
}

// adopt makes a drafter's candidates the children of a node. The answer's draw is a race between noisy logits whose noise is known
// beforehand, so only the drafter's own error leaves the winner in doubt.
func (g *Guesser) adopt(parent *node, kind int, candidates []sample.Rival) {
	for _, n := range parent.children {
		n.claim = 0
	}
	var mass, total, best float64
	g.weights = g.weights[:0]
	for _, c := range candidates {
		noise := g.answer.Sampling.Noise(len(g.known)+parent.depth, c.ID)
		score := (float64(c.Logprob) + noise) / max(g.drafters[kind].blur, g.answer.Sampling.Temperature/8)
		weight := math.Exp(score)
		if weight > best {
			best, parent.favourites[kind] = weight, c.ID
		}
		g.weights, mass, total = append(g.weights, weight), mass+math.Exp(float64(c.Logprob)), total+weight
	}
	for i, c := range candidates {
		if claim := g.weights[i] / total * math.Sqrt(min(mass, 1)); claim >= leastChance/2 {
			g.child(parent, c.ID).claim = claim
		}
	}
	parent.isDrafted[kind] = true
	g.weigh(parent)
}

// readAhead has the model catch up while the ring is busy, if the rest of the answer can repay that.
func (g *Guesser) readAhead(c Costs, due func() bool) {
	for g.answer.Model != nil && !due() {
		step, unread := c.shared(g.answer.Model.TokenTime().Seconds()), g.answer.Model.Unread(g.known)
		gain := float64(g.answer.Limit-len(g.known)) * (float64(g.drafters[byModel].right)*c.roundTrip() - step - c.shared(rowShare*c.Compute.Seconds()))
		if unread <= maxUnread || gain < float64(unread)*rowShare*step {
			return
		}
		if g.answer.Model.Read(g.known) != nil {
			g.answer.Model = nil
		}
	}
}
