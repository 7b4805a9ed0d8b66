// Package routing chooses a session's way round the ring, and the stage where a joiner is needed. It does no I/O.
package routing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// Reports come from strangers, so what they claim is held within these bounds.
const (
	slowestSpeed = 0.01 // tokens a second
	maxRTT       = 10 * time.Second
	maxSessions  = 1 << 16
)

// A Link is one end's report of a live link.
type Link struct {
	ID        transform.LinkID `json:"id"`
	Side      transform.Side   `json:"side"`
	Neighbour peer.ID          `json:"neighbour"`
	Verified  bool             `json:"verified"`
	RTT       time.Duration    `json:"rtt_ns"`
}

// A Holder is a peer that can serve a stage now.
type Holder struct {
	ID    peer.ID
	Stage int
	// Speed is in tokens a second, for one session alone.
	Speed    float64
	Sessions int
	Links    []Link
	// Penalty is added to the cost of a route through the holder.
	Penalty time.Duration
}

// A Hop is a holder and the link by which activations leave it.
type Hop struct {
	Peer peer.ID
	Link transform.LinkID
}

// A Route has one hop for each stage. It starts at the entry, and its last link leads back there.
type Route []Hop

// Holders lists the peers after the entry.
func (r Route) Holders() []peer.ID {
	var ids []peer.ID
	for _, hop := range r[min(1, len(r)):] {
		ids = append(ids, hop.Peer)
	}
	return ids
}

// A Gap is the reason why there is no route.
type Gap struct {
	Stage int
	// Unlinked is set if the stage has holders, but none that the ring reaches over a link.
	Unlinked bool
	// Seat is set, as in "a1", if Stage is the number of a blind stage's seat.
	Seat string `json:",omitempty"`
}

func (g *Gap) Error() string { return g.Cause() + "; " + g.Remedy(false) }

// Cause is for every reader.
func (g *Gap) Cause() string {
	switch {
	case g.Seat != "":
		return fmt.Sprintf("no holder of seat %s is available", g.Seat)
	case g.Unlinked:
		return fmt.Sprintf("no verified link leads to stage %d", g.Stage)
	}
	return fmt.Sprintf("no holder of stage %d is available", g.Stage)
}

// Remedy is for the publisher. untrained says that the model was born so, and has no recovery file.
func (g *Gap) Remedy(untrained bool) string {
	const restart = "start one with `peernode serve`, or, if all are lost for good, "
	switch {
	case g.Seat != "":
		return restart + fmt.Sprintf("invite another with `peernode invite --seat %s --operator NAME`", g.Seat)
	case g.Unlinked:
		return "`peernode status` on the holders of that stage and the one before says why"
	case untrained:
		return fmt.Sprintf("start one with `peernode serve`, or, if it has never had one, invite its founder with `peernode invite --stage %d --operator NAME`", g.Stage)
	}
	return restart + fmt.Sprintf("make one with `peernode recover --stage %d --recovery FILE --out NEW`", g.Stage)
}

type edge struct {
	from, to peer.ID
	link     transform.LinkID
	verified bool
	cost     time.Duration // the crossing, and the work at the far end
}

// A Ring is the holders as one entry sees them, joined by the links that both ends confirm.
type Ring struct {
	entry peer.ID
	held  []bool   // by stage
	edges [][]edge // by the stage that they leave
}

// NewRing joins up the reports. Other entries are ignored, since a route starts and ends at this one.
// A ring of one stage has one route, which is the entry and no link.
func NewRing(entry Holder, stages int, holders []Holder) *Ring {
	if stages == 1 {
		return &Ring{entry: entry.ID, held: []bool{true}, edges: [][]edge{{{from: entry.ID, to: entry.ID, verified: true}}}}
	}
	stages = max(stages, 2)
	type end struct {
		link     transform.LinkID
		from, to peer.ID
	}
	type arrival struct {
		Link
		holder *Holder
	}
	all := append([]Holder{entry}, holders...)
	all = slices.DeleteFunc(all, func(h Holder) bool {
		return h.Stage < 0 || h.Stage >= stages || (h.Stage == 0) != (h.ID == entry.ID)
	})
	arrivals := map[end]arrival{}
	for i, holder := range all {
		for _, link := range holder.Links {
			if link.Side == transform.In {
				arrivals[end{link.ID, link.Neighbour, holder.ID}] = arrival{link, &all[i]}
			}
		}
	}
	ring := &Ring{entry: entry.ID, held: make([]bool, stages), edges: make([][]edge, stages)}
	for _, holder := range all {
		ring.held[holder.Stage] = true
		for _, link := range holder.Links {
			far, confirmed := arrivals[end{link.ID, holder.ID, link.Neighbour}]
			if link.Side == transform.Out && confirmed && far.holder.Stage == (holder.Stage+1)%stages {
				ring.edges[holder.Stage] = append(ring.edges[holder.Stage], edge{
					from: holder.ID, to: link.Neighbour, link: link.ID,
					verified: link.Verified && far.Verified,
					cost:     min(max(link.RTT, far.RTT, 0), maxRTT)/2 + far.holder.cost(),
				})
			}
		}
	}
	return ring
}

// cost is the time for one token, waiting behind one of each other session.
func (h *Holder) cost() time.Duration {
	speed := h.Speed
	if !(speed > slowestSpeed) {
		speed = slowestSpeed
	}
	turns := 1 + min(max(h.Sessions, 0), maxSessions)
	return time.Duration(float64(turns)/speed*float64(time.Second)) + h.Penalty
}

// Fastest returns the cheapest cycle of verified links, or a *Gap.
func (r *Ring) Fastest() (Route, error) {
	return r.cheapest(func(_ int, e edge) (time.Duration, bool) { return e.cost, e.verified })
}

// A Crossing is a verified link, from a peer of some stage to one of the next.
type Crossing struct {
	Link     transform.LinkID
	Stage    int // From's
	From, To peer.ID
}

// Crossing returns the link by which a route leaves a stage.
func (r Route) Crossing(stage int) Crossing {
	return Crossing{r[stage].Link, stage, r[stage].Peer, r[(stage+1)%len(r)].Peer}
}

func (e edge) crossing(stage int) Crossing { return Crossing{e.link, stage, e.from, e.to} }

// Lightest is Fastest with the caller's weights in place of times, over the links that it allows.
func (r *Ring) Lightest(weigh func(Crossing) (weight int64, allowed bool)) (Route, error) {
	return r.cheapest(func(stage int, e edge) (time.Duration, bool) {
		weight, allowed := weigh(e.crossing(stage))
		return time.Duration(weight), allowed && e.verified
	})
}

// Crossings returns every link that Fastest could take, whatever the speeds: those on some cycle of verified links.
func (r *Ring) Crossings() (all []Crossing) {
	r.onCycles(func(e edge) bool { return e.verified }, func(stage int, e edge) { all = append(all, e.crossing(stage)) })
	return all
}

// Through returns a cycle that uses the link and as few unverified links as it can, or a *Gap.
func (r *Ring) Through(link transform.LinkID) (Route, error) {
	isLink := func(e edge) bool { return e.link == link }
	boundary := slices.IndexFunc(r.edges, func(edges []edge) bool { return slices.ContainsFunc(edges, isLink) })
	return r.cheapest(func(stage int, e edge) (time.Duration, bool) {
		return e.cost, boundary >= 0 && (stage != boundary || isLink(e))
	})
}

// A path is a route so far. Fewer unverified links beat any speed.
type path struct {
	unverified int
	cost       time.Duration
	route      Route
}

func (p path) extend(e edge, cost time.Duration) path {
	if !e.verified {
		p.unverified++
	}
	return path{p.unverified, p.cost + cost, append(slices.Clip(p.route), Hop{e.from, e.link})}
}

func (p path) beats(other path) bool {
	return cmp.Or(p.unverified-other.unverified, cmp.Compare(p.cost, other.cost)) < 0
}

func (r *Ring) cheapest(price func(stage int, e edge) (cost time.Duration, usable bool)) (Route, error) {
	if stage := slices.Index(r.held, false); stage >= 0 {
		return nil, &Gap{Stage: stage}
	}
	reached := map[peer.ID]path{r.entry: {}}
	for stage, edges := range r.edges {
		next := map[peer.ID]path{}
		for _, e := range edges {
			before, ok := reached[e.from]
			cost, usable := price(stage, e)
			if !ok || !usable {
				continue
			}
			after := before.extend(e, cost)
			if best, seen := next[e.to]; !seen || after.beats(best) {
				next[e.to] = after
			}
		}
		if len(next) == 0 {
			return nil, &Gap{Stage: (stage + 1) % len(r.edges), Unlinked: true}
		}
		reached = next
	}
	return reached[r.entry].route, nil
}

// Cycles returns the peers that lie on some cycle of confirmed links, and the links on those cycles that are not yet verified.
func (r *Ring) Cycles() (on map[peer.ID]bool, unverified []transform.LinkID) {
	on = map[peer.ID]bool{}
	r.onCycles(func(edge) bool { return true }, func(_ int, e edge) {
		if on[e.from] = true; !e.verified {
			unverified = append(unverified, e.link)
		}
	})
	return on, unverified
}

// onCycles visits each edge that lies on a cycle of usable ones.
func (r *Ring) onCycles(usable func(edge) bool, visit func(stage int, e edge)) {
	fromEntry, toEntry := map[peer.ID]bool{r.entry: true}, map[peer.ID]bool{r.entry: true}
	for _, edges := range r.edges {
		for _, e := range edges {
			fromEntry[e.to] = fromEntry[e.to] || fromEntry[e.from] && usable(e)
		}
	}
	for stage, edges := range slices.Backward(r.edges) {
		for _, e := range edges {
			if usable(e) && fromEntry[e.from] && toEntry[e.to] {
				toEntry[e.from] = true
				visit(stage, e)
			}
		}
	}
}
