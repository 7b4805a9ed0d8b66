package speculate

import (
	"cmp"
	"slices"
)

// odds is how often one kind of guess has been right lately.
type odds float64

// note remembers about so many outcomes.
func (o *odds) note(right bool, memory odds) {
	*o -= *o / memory
	if right {
		*o += 1 / memory
	}
}

// First estimates by the length of the match, which each answer soon replaces with its own.
var matchOdds = [longestMatch + 1]odds{2: 0.2, 3: 0.35, 4: 0.5, 5: 0.6, 6: 0.65, 7: 0.7, 8: 0.75, 9: 0.8, 10: 0.8, 11: 0.8, 12: 0.92}

// A drafter can see a repetition for itself, so only a match with these odds overrules it.
const strongMatch = 0.8

// trust compares how many of some guesses were right with how many their drafter claimed would be.
type trust struct{ right, claimed float64 }

func (t trust) factor() float64 {
	const benefitOfDoubt = 4
	return (t.right + benefitOfDoubt) / (t.claimed + benefitOfDoubt)
}

// authority is the best kind of drafter that has seen a node, or -1.
func (n *node) authority() (kind int) {
	for kind = drafterKinds - 1; kind >= 0 && !n.isDrafted[kind]; kind-- {
		continue
	}
	return kind
}

// trustIn returns the record of claims like that for a node, whose parent has been drafted.
func (g *Guesser) trustIn(parent, n *node) *trust {
	kind := parent.authority()
	if n.token == parent.favourites[kind] {
		return &g.drafters[kind].trust[0]
	}
	return &g.drafters[kind].trust[1]
}

// lookUp gives a node the child that an n-gram match predicts, if it has not been done.
func (g *Guesser) lookUp(n *node) {
	if n.isMatched {
		return
	}
	if n.parent != nil {
		n.after = n.parent.match
	}
	g.ngrams.index(g.known)
	text := g.known
	if n != g.root {
		text = g.textOf(n, 0)
	}
	if n.match, n.isMatched = g.ngrams.find(text, n.after), true; n.match.length > 0 {
		n.matchToken = text[n.match.position]
		g.weigh(n)
	}
}

// weigh sets the odds of a node's children, and sorts them.
func (g *Guesser) weigh(parent *node) {
	const certain = 0.99
	var total float64
	for _, n := range parent.children {
		if n.odds = 0; n.claim > 0 {
			n.odds = n.claim * g.trustIn(parent, n).factor()
		}
		total += n.odds
	}
	var matched *node
	room := certain
	if odds := float64(g.matchOdds[parent.match.length]); odds >= strongMatch || odds > 0 && parent.authority() < 0 {
		matched = g.child(parent, parent.matchToken)
		total -= matched.odds
		matched.odds = min(max(matched.odds, odds), certain)
		room -= matched.odds
	}
	for _, n := range parent.children {
		if n != matched && total > room {
			n.odds *= room / total
		}
	}
	slices.SortStableFunc(parent.children, func(a, b *node) int { return cmp.Compare(b.odds, a.odds) })
}

// score learns from the token that was drawn after a node. Guesses count even when they were not sent, which shows when they begin to pay.
func (g *Guesser) score(parent *node, token int32) {
	if g.lookUp(parent); parent.match.length > 0 {
		g.matchOdds[parent.match.length].note(parent.matchToken == token, 10)
	}
	for kind := range g.drafters {
		d := &g.drafters[kind]
		if parent.isDrafted[kind] {
			d.right.note(parent.favourites[kind] == token, 25)
		} else { // A drafter that was given up is tried again in time.
			d.right, d.seconds = d.right+(usualDrafters[kind].right-d.right)/500, d.seconds*0.99
		}
		for i, t := range d.trust {
			d.trust[i] = trust{0.997 * t.right, 0.997 * t.claimed}
		}
	}
	for _, n := range parent.children {
		if n.claim > 0 {
			t := g.trustIn(parent, n)
			if t.claimed += n.claim; n.token == token {
				t.right++
			}
		}
	}
}
