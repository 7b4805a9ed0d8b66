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
}

func (g *Gap) Error() string {
	if g.Unlinked {
		return fmt.Sprintf("no verified link leads to stage %d; `peernode status` on the holders of that stage and the one before says why", g.Stage)
	}
	return fmt.Sprintf("no holder of stage %d is available; start one with `peernode serve`, or, if all are lost for good, make one with `peernode recover --stage %d`", g.Stage, g.Stage)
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
// A ring has at least two stages.
func NewRing(entry Holder, stages int, holders []Holder) *Ring {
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
	return r.cheapest(func(_ int, e edge) bool { return e.verified })
}

// Through returns a cycle that uses the link and as few unverified links as it can, or a *Gap.
func (r *Ring) Through(link transform.LinkID) (Route, error) {
	isLink := func(e edge) bool { return e.link == link }
	boundary := slices.IndexFunc(r.edges, func(edges []edge) bool { return slices.ContainsFunc(edges, isLink) })
	return r.cheapest(func(stage int, e edge) bool { return boundary >= 0 && (stage != boundary || isLink(e)) })
}

// A path is a route so far. Fewer unverified links beat any speed.
type path struct {
	unverified int
	cost       time.Duration
	route      Route
}

func (p path) extend(e edge) path {
	if !e.verified {
		p.unverified++
	}
	return path{p.unverified, p.cost + e.cost, append(slices.Clip(p.route), Hop{e.from, e.link})}
}

func (p path) beats(other path) bool {
	return cmp.Or(p.unverified-other.unverified, cmp.Compare(p.cost, other.cost)) < 0
}

func (r *Ring) cheapest(usable func(stage int, e edge) bool) (Route, error) {
	if stage := slices.Index(r.held, false); stage >= 0 {
		return nil, &Gap{Stage: stage}
	}
	reached := map[peer.ID]path{r.entry: {}}
	for stage, edges := range r.edges {
		next := map[peer.ID]path{}
		for _, e := range edges {
			before, ok := reached[e.from]
			if !ok || !usable(stage, e) {
				continue
			}
			after := before.extend(e)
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
	fromEntry := map[peer.ID]bool{r.entry: true}
	for _, edges := range r.edges {
		for _, e := range edges {
			fromEntry[e.to] = fromEntry[e.to] || fromEntry[e.from]
		}
	}
	on = map[peer.ID]bool{}
	for _, edges := range slices.Backward(r.edges) {
		for _, e := range edges {
			if fromEntry[e.from] && (e.to == r.entry || on[e.to]) {
				on[e.from] = true
				if !e.verified {
					unverified = append(unverified, e.link)
				}
			}
		}
	}
	return on, unverified
}
