package audit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
)

const (
	// Recency fades over this many audits. An absent link keeps its place for as long, since audits of a tuned version see
	// only some holders, and a holder may come and go on purpose.
	memory = 1000
	// Once more than this many links are remembered, the absent ones are forgotten at once.
	maxRemembered = 1 << 17
)

// A place is one link's position in the queue. Each field is the number of an audit.
type place struct {
	// queued is when it was first seen, or last had its turn or was compared.
	queued, compared, seen int
}

// A rota gives every link its turn. New links queue behind the rest, so a holder cannot delay an audit by making links.
type rota struct {
	audit   int
	present []routing.Crossing
	// Holders choose their links' IDs, so a link is known by its ends too.
	links   map[routing.Crossing]*place
	holders map[peer.ID]int // the last audit that each was on
}

func newRota() rota { return rota{links: map[routing.Crossing]*place{}, holders: map[peer.ID]int{}} }

// begin starts an audit of the links that sessions can take now.
func (r *rota) begin(present []routing.Crossing) {
	r.audit++
	r.present = present
	for _, c := range present {
		if r.links[c] == nil {
			r.links[c] = &place{queued: r.audit - 1}
		}
		r.links[c].seen = r.audit
	}
	crowded := len(r.links) > maxRemembered
	maps.DeleteFunc(r.links, func(_ routing.Crossing, p *place) bool { return r.audit-p.seen > memory || crowded && p.seen < r.audit })
	maps.DeleteFunc(r.holders, func(_ peer.ID, last int) bool { return r.audit-last > memory })
}

// takeTurn returns the link that has waited longest, and sends it to the back even if its audit fails, or a holder that
// hangs up would hold up the rest.
func (r *rota) takeTurn() routing.Crossing {
	if len(r.present) == 0 {
		return routing.Crossing{}
	}
	due := slices.MinFunc(r.present, func(a, b routing.Crossing) int {
		return cmp.Or(r.links[a].queued-r.links[b].queued,
			cmp.Compare(r.holderRecency(a.From)+r.holderRecency(a.To), r.holderRecency(b.From)+r.holderRecency(b.To)))
	})
	r.links[due].queued = r.audit
	return due
}

func (r *rota) noteHolders(route routing.Route) {
	for _, id := range route.Holders() {
		r.holders[id] = r.audit
	}
}

// noteCompared sends the links of two compared routes to the back of the queue.
// It leaves out a link that both routes have, since that could spoil both alike.
func (r *rota) noteCompared(first, second routing.Route) {
	for stage := range first {
		if a, b := first.Crossing(stage), second.Crossing(stage); a != b {
			for _, p := range []*place{r.links[a], r.links[b]} {
				p.queued, p.compared = r.audit, r.audit
			}
		}
	}
}

// recency runs from 0, for never or long ago, up to memory.
func (r *rota) recency(last int) int64 { return int64(max(memory-(r.audit-last), 0) * min(last, 1)) }

func (r *rota) holderRecency(id peer.ID) int64 { return r.recency(r.holders[id]) }

func (r *rota) linkRecency(c routing.Crossing) int64 {
	if p := r.links[c]; p != nil {
		return r.recency(p.compared)
	}
	return 0
}
