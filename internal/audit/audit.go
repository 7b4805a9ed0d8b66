// Package audit finds holders that return wrong activations, by sending the same tokens round several routes. It does no I/O.
//
// A holder can spoil any route that it is on, and knows its neighbours, so one bad route says nothing of who spoiled it.
// A holder is blamed only when no single other peer could have made the evidence.
package audit

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

// Bad routes that no audit could explain count against their holders for this many audits.
const (
	evidenceLife = 200
	maxEvidence  = 64
)

// errOneRoute says that there is nothing to compare.
var errOneRoute = errors.New("an audit needs two different routes")

// Operators names each holder's operator, or has "" if it is unknown. One operator's holders count as one peer.
type Operators map[peer.ID]string

// Same reports whether two holders are one, or are run by one person.
func (o Operators) Same(a, b peer.ID) bool { return a == b || o[a] != "" && o[a] == o[b] }

// A Ring is what an audit may use.
type Ring struct {
	Entry     routing.Holder
	Stages    int
	Holders   []routing.Holder
	Operators Operators
	// Suspect, unless empty, is on the first route.
	Suspect peer.ID
	// Run sends this audit's tokens round a route. An error, such as a lost connection, is no evidence and ends the audit.
	Run func(routing.Route) (Trace, error)
	// Canary settles a tie between routes: it reports whether one passes a test whose result is known, such as the manifest's prompt.
	Canary func(routing.Route) (bool, error)
}

// A Finding is the result of one audit.
type Finding struct {
	// Compared is true once the first two routes have run, even if the audit then fails.
	Compared bool
	// Agreed is true if they did. Typical and Worst are their median and greatest distance.
	Agreed         bool
	Typical, Worst float64
	Runs           int
	// Holder, or else Link, is what has been isolated, if anything has.
	Holder peer.ID
	Link   transform.LinkID
}

type evidence struct {
	holders []peer.ID
	audit   int
}

// An Auditor is one entry's memory of its audits. One goroutine uses it.
type Auditor struct {
	tolerance   Tolerance
	audits      int
	lastAudited map[peer.ID]int
	unexplained []evidence
}

// New returns an auditor that has audited nobody.
func New(tolerance Tolerance) *Auditor {
	return &Auditor{tolerance: tolerance, lastAudited: map[peer.ID]int{}}
}

// Audit compares two routes through the holders audited longest ago, and if they differ, runs more to find out why.
func (a *Auditor) Audit(ring Ring) (Finding, error) {
	a.audits++
	a.forget(ring.Holders)
	q := &inquiry{Ring: ring, tolerance: a.tolerance}
	first, second := a.firstRoutes(q)
	if first == nil || second == nil || slices.Equal(first.Holders(), second.Holders()) {
		return Finding{}, errOneRoute
	}
	for _, route := range []routing.Route{first, second} {
		for _, id := range route.Holders() {
			a.lastAudited[id] = a.audits
		}
		if err := q.compare(route); err != nil {
			return Finding{Runs: q.count}, err
		}
	}
	finding := Finding{Compared: true, Agreed: a.tolerance.agree(q.runs[0].trace, q.runs[1].trace)}
	if each := distances(q.runs[0].trace, q.runs[1].trace); each != nil {
		finding.Typical, finding.Worst = median(each), slices.Max(each)
	}
	var err error
	if !finding.Agreed {
		finding.Holder, finding.Link, err = q.investigate()
		// What is known to be bad still counts if a holder cuts the inquiry short.
		if q.judge != nil && finding.Holder == "" && finding.Link == (transform.LinkID{}) {
			finding.Holder = a.accumulate(ring, q.badRoutes())
		}
	}
	a.unexplained = slices.DeleteFunc(a.unexplained, func(e evidence) bool { return slices.Contains(e.holders, finding.Holder) })
	finding.Runs = q.count
	return finding, err
}

func (a *Auditor) forget(present []routing.Holder) {
	here := map[peer.ID]bool{}
	for _, h := range present {
		here[h.ID] = true
	}
	maps.DeleteFunc(a.lastAudited, func(id peer.ID, _ int) bool { return !here[id] })
	a.unexplained = slices.DeleteFunc(a.unexplained, func(e evidence) bool { return a.audits-e.audit > evidenceLife })
	a.unexplained = a.unexplained[max(len(a.unexplained)-maxEvidence, 0):]
}

// firstRoutes sends the first route through the chief suspect, if there is one, with peers that it has not yet failed beside.
func (a *Auditor) firstRoutes(q *inquiry) (first, second routing.Route) {
	recency := func(id peer.ID) int { return max(1000-(a.audits-a.lastAudited[id]), 0) * min(a.lastAudited[id], 1) }
	if suspect := cmp.Or(q.Suspect, a.chiefSuspect()); suspect != "" {
		first = q.route(suspect, nil, func(id peer.ID) int { return recency(id) + 1000*a.strikes(suspect, id) })
	}
	if first == nil {
		first = q.route("", nil, recency)
	}
	used := q.kin(first.Holders())
	second = q.route("", nil, func(id peer.ID) int {
		if slices.Contains(used, id) {
			return 1_000_000
		}
		return recency(id)
	})
	return first, second
}

// strikes counts the unexplained bad routes that both peers were on.
func (a *Auditor) strikes(x, y peer.ID) (n int) {
	for _, e := range a.unexplained {
		if slices.Contains(e.holders, x) && slices.Contains(e.holders, y) {
			n++
		}
	}
	return n
}

func (a *Auditor) chiefSuspect() (chief peer.ID) {
	for _, e := range a.unexplained {
		for _, id := range e.holders {
			if lead := a.strikes(id, id) - a.strikes(chief, chief); lead > 0 || lead == 0 && a.lastAudited[id] < a.lastAudited[chief] {
				chief = id
			}
		}
	}
	return chief
}

// accumulate catches a holder that cheats only now and then, and so passes every second look: it is blamed once it has been
// on three bad routes that no two other peers could account for.
func (a *Auditor) accumulate(ring Ring, bad []routing.Route) peer.ID {
	for _, route := range bad {
		a.unexplained = append(a.unexplained, evidence{route.Holders(), a.audits})
	}
	for _, route := range bad {
		for _, id := range route.Holders() {
			var companies [][]peer.ID
			for _, e := range a.unexplained {
				if slices.Contains(e.holders, id) {
					companies = append(companies, ring.kin(without(e.holders, id)))
				}
			}
			if len(companies) >= 3 && !coverable(companies, 2) {
				return id
			}
		}
	}
	return ""
}

// coverable reports whether some n peers include a member of every group.
func coverable(groups [][]peer.ID, n int) bool {
	if len(groups) == 0 {
		return true
	}
	return n > 0 && slices.ContainsFunc(groups[0], func(id peer.ID) bool {
		return coverable(slices.DeleteFunc(slices.Clone(groups), func(group []peer.ID) bool { return slices.Contains(group, id) }), n-1)
	})
}

func without(ids []peer.ID, id peer.ID) []peer.ID {
	return slices.DeleteFunc(slices.Clone(ids), func(other peer.ID) bool { return other == id })
}

func overlap(a, b []peer.ID) bool {
	return slices.ContainsFunc(a, func(id peer.ID) bool { return slices.Contains(b, id) })
}

// kin adds the other holders of the same operators.
func (r Ring) kin(ids []peer.ID) []peer.ID {
	all := slices.Clone(ids)
	for _, h := range r.Holders {
		if slices.ContainsFunc(ids, func(id peer.ID) bool { return id != h.ID && r.Operators.Same(id, h.ID) }) {
			all = append(all, h.ID)
		}
	}
	return all
}

// route returns the route of least reluctance through a holder, if one is named, that avoids some others. It is nil if there is none.
func (r Ring) route(through peer.ID, avoid []peer.ID, reluctance func(peer.ID) int) routing.Route {
	at := slices.IndexFunc(r.Holders, func(h routing.Holder) bool { return h.ID == through })
	if through != "" && at < 0 {
		return nil
	}
	var holders []routing.Holder
	avoid = r.kin(avoid)
	for _, h := range r.Holders {
		if !slices.Contains(avoid, h.ID) && (at < 0 || h.ID == through || h.Stage != r.Holders[at].Stage) {
			// Neither speed nor load counts, or a holder could report its way out of audits.
			h.Speed, h.Sessions, h.Penalty = 1, 0, time.Duration(reluctance(h.ID))*time.Minute
			holders = append(holders, h)
		}
	}
	route, _ := routing.NewRing(r.Entry, r.Stages, holders).Fastest()
	return route
}
