package speculate

import (
	"slices"
	"time"
)

// A node is a token of the tree: the root, or a guess that follows its parent.
type node struct {
	token    int32
	parent   *node
	children []*node // likeliest first
	// odds is the probability that it is right if its parent is, and claim is that as its drafter gave it.
	odds, claim float64

	// What is known of the token after it: the match that predicts it, the match that predicted this one, and each drafter's favourite.
	match, after match
	matchToken   int32
	isMatched    bool
	isDrafted    [drafterKinds]bool
	favourites   [drafterKinds]int32
	// guessed is the head's guess at its state, and state is the true one once that is back.
	guessed, state []float32

	sent, flying, discarded bool
	sentAt                  time.Time
	slot                    uint8

	// A plan sets these. chance is that of the whole path being right, and fresh the share of a round trip that sending now would save.
	picked        int // in which round
	depth         int
	chance, fresh float64
}

func (g *Guesser) newNode(parent *node, token int32) *node {
	n := &node{}
	if last := len(g.unused) - 1; last >= 0 {
		n, g.unused = g.unused[last], g.unused[:last]
	}
	*n = node{token: token, parent: parent, odds: 1, children: n.children[:0], guessed: n.guessed[:0], state: n.state[:0]}
	return n
}

// child returns a node's child with a token, which it makes if need be.
func (g *Guesser) child(parent *node, token int32) *node {
	if at := slices.IndexFunc(parent.children, func(n *node) bool { return n.token == token }); at >= 0 {
		return parent.children[at]
	}
	n := g.newNode(parent, token)
	n.odds, parent.children = 0, append(parent.children, n)
	return n
}

// discard gives up a node and its descendants, but for one that it keeps with its own.
func (g *Guesser) discard(n, keep *node) {
	for _, child := range n.children {
		if child != keep {
			g.discard(child, keep)
		}
	}
	if n.discarded = true; !n.flying {
		g.unused = append(g.unused, n)
	}
}

// textOf returns the known tokens and the guesses up to a node, in the buffer with an index.
func (g *Guesser) textOf(n *node, buffer int) []int32 {
	for len(g.texts) <= buffer {
		g.texts = append(g.texts, nil)
	}
	text := append(g.texts[buffer][:0], g.known...)
	for ; n != g.root; n = n.parent {
		text = append(text, n.token)
	}
	slices.Reverse(text[len(g.known):])
	g.texts[buffer] = text
	return text
}
