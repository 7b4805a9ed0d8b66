// Package speculate guesses an answer's next tokens, so that several can be on their way round the ring at once. It does no I/O.
//
// Guesses never choose a token. Each is drawn from the model's own logits as it would be without them, and a guess
// that equals the draw has merely had its state computed early. So the answer's distribution is unchanged.
package speculate

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/compute/tree"
)

const maxHaste = 0.5

// An Answer describes what a Guesser follows.
type Answer struct {
	Prompt []int32
	// Limit is the position from which nothing is guessed. No frame has more than FrameTokens; with one, nothing is guessed at all.
	Limit, FrameTokens int
	Sampling           sample.Params
	// Stops end the answer, so they never need to go round.
	Stops []int32
	// Head and Model may be nil.
	Head  Head
	Model Model
	Now   func() time.Time
}

// A Guesser follows one answer, as a tree whose root is the newest known token. It waits for a Restart before it sends anything.
type Guesser struct {
	// Sent counts the guesses that went round, and Right those of them that were right.
	Sent, Right int

	answer  Answer
	known   []int32
	root    *node
	before  []float32 // the state from which the root was drawn
	unused  []*node
	builder tree.Builder
	flights []flight // oldest first
	// lag is the seconds by which each row has lately made frames later than the Costs promise, as it does on a thin link.
	lag float64
	// haste is the share of the promised Compute that frames have lately done without, since reports of speed err on the slow side.
	haste float64

	ngrams    ngrams
	matchOdds [len(matchOdds)]odds
	drafters  [drafterKinds]drafter

	// Buffers.
	plan     plan
	texts    [][]int32
	states   []float32
	likely   []int32
	drafting []*node
	weights  []float64
}

// A flight is a frame on its way round.
type flight struct {
	nodes  []*node
	sentAt time.Time
	// work is the seconds that the frame and its drafting take from the ring, and promised those until it should be back.
	work, promised float64
	travel         float64 // of those
}

// New returns the Guesser of an answer whose prompt is on its way.
func New(a Answer) *Guesser {
	return &Guesser{
		answer: a, known: append(make([]int32, 0, a.Limit+1), a.Prompt...), root: &node{sent: true, odds: 1},
		ngrams: ngrams{earlier: make([]int32, 0, a.Limit+1)}, matchOdds: matchOdds, drafters: usualDrafters,
	}
}

// Known returns the prompt and the answer so far.
func (g *Guesser) Known() []int32 { return g.known }

// Restart takes the state of the newest known token from a route that holds the known tokens, and no guesses.
func (g *Guesser) Restart(state []float32) {
	g.discard(g.root, nil)
	for len(g.flights) > 0 {
		g.land(nil)
	}
	g.root = g.newNode(nil, g.known[len(g.known)-1])
	g.root.sent, g.root.state = true, append(g.root.state, state...)
	g.builder.Reset(len(g.known))
}

// Arrived takes the states of the oldest frame that is on its way.
func (g *Guesser) Arrived(states []float32) {
	f := g.flights[0]
	took := g.answer.Now().Sub(f.sentAt).Seconds()
	if f.promised > f.travel {
		g.haste = min(max(g.haste+(1-g.haste)*max(f.promised-took, f.travel-f.promised)/(f.promised-f.travel)/4, 0), maxHaste)
	}
	if g.lag *= 0.98; len(f.nodes) > 1 {
		late := max(took-1.1*f.promised, 0) / float64(len(f.nodes))
		g.lag += (min(late, 2*g.lag+f.promised/20) - g.lag) / 4 // One stall moves it little.
	}
	g.land(states)
}

func (g *Guesser) land(states []float32) {
	f := g.flights[0]
	width := len(states) / len(f.nodes)
	for i, n := range f.nodes {
		if n.flying = false; n.discarded {
			g.unused = append(g.unused, n)
		} else {
			n.state = append(n.state, states[i*width:][:width]...)
		}
	}
	g.flights = append(slices.Delete(g.flights, 0, 1), f)[:len(g.flights)-1] // Its memory waits past the end, for the next.
}

// States returns that of the newest known token, or nothing while it is on its way. The states of up to most-1 guesses that are
// likely to come next follow it. All last until the next call of States or Next.
func (g *Guesser) States(most int) (states []float32, likely []int32) {
	const worthALook = 0.2
	g.states, g.likely = append(g.states[:0], g.root.state...), g.likely[:0]
	for n, chance := g.root, 1.0; len(n.children) > 0 && len(g.likely) < most-1; {
		n = n.children[0]
		if chance *= n.odds; chance < worthALook || len(n.state) == 0 {
			break
		}
		g.states, g.likely = append(g.states, n.state...), append(g.likely, n.token)
	}
	return g.states, g.likely
}

// Confirm takes the answer's next token, which was drawn from the first of the States.
func (g *Guesser) Confirm(token int32) {
	old := g.root
	if g.answer.FrameTokens > 1 {
		g.score(old, token)
	}
	g.known, g.before, old.state = append(g.known, token), old.state, g.before
	g.root = g.child(old, token)
	g.root.parent, g.root.odds, g.root.after = nil, 1, old.match
	g.discard(old, g.root)
	if g.builder.Confirm(token) {
		g.Right++
	}
}

// Next returns the frame to send now, which has no tokens if there is none. It lasts until another is returned.
// A frame of guesses alone is given up as soon as due says that it is time to receive.
func (g *Guesser) Next(route Route, due func() bool) tree.Frame {
	p, began := &g.plan, g.answer.Now()
	route.Compute -= time.Duration(g.haste * float64(route.Compute))
	p.begin(g, route)
	if g.answer.FrameTokens > 1 {
		if !p.leading {
			g.readAhead(route.Costs, due)
		}
		if !p.leading && route.Full || !g.choose(p, began, due) {
			return tree.Frame{}
		}
	}
	if !p.leading && len(p.picks) == 0 {
		return tree.Frame{}
	}
	g.flights = slices.Grow(g.flights, 1)[:len(g.flights)+1]
	f := &g.flights[len(g.flights)-1]
	f.nodes, f.sentAt = f.nodes[:0], g.answer.Now()
	if p.leading {
		f.add(g.root)
	}
	g.send(f, g.root, tree.Trunk)
	g.Sent += len(p.picks)
	f.travel = route.Travel.Seconds()
	f.promised = f.travel + route.frame(len(f.nodes))
	f.work = p.work(len(f.nodes)) + f.sentAt.Sub(began).Seconds()
	return g.builder.Take()
}

func (f *flight) add(n *node) {
	f.nodes, n.sent, n.flying, n.sentAt = append(f.nodes, n), true, true, f.sentAt
}

// send adds the picked guesses below a node to the frame, depth first.
func (g *Guesser) send(f *flight, parent *node, slot uint8) {
	for _, n := range parent.children {
		if !n.sent && n.picked == g.plan.round {
			n.slot = g.builder.Guess(slot, n.token)
			f.add(n)
		}
		if n.sent {
			g.send(f, n, n.slot)
		}
	}
}
