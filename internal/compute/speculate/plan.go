package speculate

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/compute/tree"
)

const (
	// Holders are paid for every guess, so none is sent that is less likely than this, however idle they are.
	leastChance = 0.03
	// A frame that follows another is back later by about this share of the stages' time for a token.
	followShare = 1.0
	// leastPrice is what a second of an idle ring's work is taken to cost the answer, in seconds.
	leastPrice = 0.1
)

// A plan chooses the guesses of one frame. A right guess saves the time that a token usually takes, and each is picked if its
// chance of that outweighs its cost.
//
// A leading frame has the newest known token, and the whole answer waits for it. A frame that follows it has only guesses, and
// uses time in which the stages would stand idle, so its work has a lower price.
type plan struct {
	g       *Guesser
	route   Route
	leading bool
	round   int
	now     time.Time

	// open has the root, and the guesses that are sent or picked. rivals has their other children.
	open, rivals, picks []*node
	// expected counts the tokens that open should yield, busy is the work that they have in flight, and trip is the leading frame's seconds.
	expected, busy, trip float64
	// saved is the chances of the picks, each weighed by how fresh it is.
	saved float64
}

func (p *plan) begin(g *Guesser, route Route) {
	route.Limit = min(route.Limit, g.answer.Limit)
	p.g, p.route, p.leading, p.picks = g, route, !g.root.sent, p.picks[:0]
	p.round++
}

// choose drafts and picks for as long as that pays, and reports whether the frame is worth sending.
func (g *Guesser) choose(p *plan, began time.Time, due func() bool) bool {
	patience := p.route.roundTrip()
	if p.route.hasIdleTime() { // What is drafted later can go in the next frame.
		patience = p.route.Compute.Seconds()
	}
	for p.leading || !due() {
		p.pick(began)
		pays := p.leading || len(p.picks) > 0 && p.saved*p.tokenTime() > p.price()*p.work(len(p.picks))
		if pays && p.now.Sub(began).Seconds() > patience || !g.draft(p) {
			return pays
		}
	}
	return false
}

func (p *plan) rows() int {
	if p.leading {
		return len(p.picks) + 1
	}
	return len(p.picks)
}

// work is the seconds that a frame takes from this session.
func (p *plan) work(rows int) float64 { return p.route.frame(rows) + p.g.lag*float64(rows) }

// row is what one more costs all the sessions.
func (p *plan) row() float64 {
	rows := max(p.rows(), 1)
	return p.route.shared(p.route.frame(rows+1)-p.route.frame(rows)) + p.g.lag
}

// tokenTime is the seconds that a right guess saves, compared with the next best thing.
func (p *plan) tokenTime() float64 {
	if !p.leading {
		return p.trip / p.expected
	}
	seconds := (p.route.Travel.Seconds() + p.work(p.rows())) / p.expected
	if p.route.hasIdleTime() && p.work(2*freeRows) < p.route.Travel.Seconds() {
		return min(seconds, followShare*p.route.Compute.Seconds())
	}
	return seconds
}

// price is what a second of work costs the answer. It grows with how busy the work in flight keeps the ring.
func (p *plan) price() float64 {
	if p.leading {
		return 1
	}
	load := p.route.shared(p.busy+p.work(max(len(p.picks), 1))) / p.trip
	return max(load*load, leastPrice)
}

// pick starts again, and takes the likeliest guesses for as long as each pays.
func (p *plan) pick(began time.Time) {
	g := p.g
	p.round++
	p.now, p.open, p.rivals, p.picks = g.answer.Now(), p.open[:0], p.rivals[:0], p.picks[:0]
	p.expected, p.saved, p.busy, p.trip = 0, 0, p.now.Sub(began).Seconds(), p.route.roundTrip()
	for _, f := range g.flights {
		if slices.ContainsFunc(f.nodes, func(n *node) bool { return !n.discarded }) {
			p.busy, p.trip = p.busy+f.work, max(p.trip, f.promised)
		}
	}
	g.root.depth, g.root.chance, g.root.fresh = 0, 1, 1
	p.add(g.root)
	for len(p.rivals) > 0 && p.rows() < g.answer.FrameTokens && len(p.picks) < g.builder.Free() {
		at := 0
		for i, n := range p.rivals {
			if n.chance*n.fresh > p.rivals[at].chance*p.rivals[at].fresh {
				at = i
			}
		}
		n, cost := p.rivals[at], p.price()
		if !p.leading { // It also delays the frame's other guesses.
			cost += p.saved * p.tokenTime() / p.trip
		}
		if n.chance*n.fresh*p.tokenTime() <= cost*p.row() {
			return
		}
		n.picked, p.picks, p.rivals, p.saved = p.round, append(p.picks, n), slices.Delete(p.rivals, at, at+1), p.saved+n.chance*n.fresh
		p.add(n)
	}
}

// add opens a node, and its descendants that have been sent.
func (p *plan) add(parent *node) {
	if parent.sent {
		parent.fresh = max(1-p.now.Sub(parent.sentAt).Seconds()/p.trip, 0)
	}
	if p.expected += parent.chance; !p.hasRoomAfter(parent) {
		return
	}
	p.open = append(p.open, parent)
	p.g.lookUp(parent)
	mayAdd := p.route.Branches || !slices.ContainsFunc(parent.children, func(n *node) bool { return n.sent })
	for _, n := range parent.children {
		n.depth, n.chance, n.fresh = parent.depth+1, parent.chance*n.odds, parent.fresh
		if n.sent {
			p.add(n)
		} else if mayAdd && n.chance >= leastChance && !slices.Contains(p.g.answer.Stops, n.token) {
			p.rivals, mayAdd = append(p.rivals, n), p.route.Branches
		}
	}
}

func (p *plan) hasRoomAfter(n *node) bool {
	return n.depth < tree.MaxDepth && len(p.g.known)+n.depth < p.route.Limit
}
