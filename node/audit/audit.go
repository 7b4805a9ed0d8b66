// Package audit finds holders that return wrong activations, by sending the same tokens round several routes. It does no I/O.
//
// A holder can spoil any route that it is on, and knows its neighbours, so one bad route says nothing of who spoiled it.
// A holder is blamed only when no single other peer could have made the evidence.
package audit

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

// A bad route that no audit could explain counts against its holders for evidenceLife audits. The newest maxEvidence are kept.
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

// A Ring gives an audit the holders to choose routes from, and the means to run those routes.
type Ring struct {
	Entry     routing.Holder
	Stages    int
	Holders   []routing.Holder
	Operators Operators
	// Suspect, if set, is a holder that the first route must pass through.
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
	// Agreed is true if those two routes agreed. Typical and Worst are the median and greatest distance between their states.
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
	rota        rota
	unexplained []evidence
}

// New returns an auditor that has audited nobody.
func New(tolerance Tolerance) *Auditor {
	return &Auditor{tolerance: tolerance, rota: newRota()}
}

// Audit compares a route through the link whose turn it is with one that avoids it, and if they differ, runs more to find out why.
// So a link that stays usable is compared within as many audits as there are links, whatever any holder reports or does.
func (a *Auditor) Audit(ring Ring) (Finding, error) {
	q := &inquiry{Ring: ring, graph: routing.NewRing(ring.Entry, ring.Stages, ring.Holders), tolerance: a.tolerance}
	a.rota.begin(q.graph.Crossings())
	a.forget()
	first, second := a.firstRoutes(q)
	if first == nil || second == nil || slices.Equal(first, second) {
		return Finding{}, errOneRoute
	}
	for _, route := range []routing.Route{first, second} {
		a.rota.noteHolders(route)
		if err := q.compare(route); err != nil {
			return Finding{Runs: q.count}, err
		}
	}
	if ring.Suspect == "" { // An audit of a suspect compares gradients, so it does not count as these links' turn.
		a.rota.noteCompared(first, second)
	}
	finding := Finding{Compared: true, Agreed: a.tolerance.agree(q.runs[0].trace, q.runs[1].trace)}
	if each := distances(q.runs[0].trace, q.runs[1].trace); each != nil {
		finding.Typical, finding.Worst = median(each), slices.Max(each)
	}
	var err error
	if !finding.Agreed {
		finding.Holder, finding.Link, err = q.investigate()
		// Routes already found bad stay as evidence, even if a holder has cut the inquiry short.
		if q.judge != nil && finding.Holder == "" && finding.Link == (transform.LinkID{}) {
			finding.Holder = a.accumulate(ring, q.badRoutes())
		}
	}
	a.unexplained = slices.DeleteFunc(a.unexplained, func(e evidence) bool { return slices.Contains(e.holders, finding.Holder) })
	finding.Runs = q.count
	return finding, err
}

func (a *Auditor) forget() {
	a.unexplained = slices.DeleteFunc(a.unexplained, func(e evidence) bool { return a.rota.audit-e.audit > evidenceLife })
	a.unexplained = a.unexplained[max(len(a.unexplained)-maxEvidence, 0):]
}

// The weights of the reasons to avoid a hop, from least to most. Each outweighs the sum of the lesser ones on a whole route.
const (
	slight int64 = 1 << (18 * iota)
	notable
	serious
	grave = serious << 12
)

// firstRoutes chooses the two routes that an audit begins with. The holder that was on the most unexplained bad routes, if any,
// goes on one of them, preferably with holders that were not on those routes.
func (a *Auditor) firstRoutes(q *inquiry) (first, second routing.Route) {
	chief := a.chiefSuspect()
	var due routing.Crossing
	if q.Suspect != "" {
		first = q.route(q.Suspect, nil, func(id peer.ID) int64 { return a.rota.holderRecency(id) + notable*a.strikes(q.Suspect, id) })
	}
	if first == nil {
		due = a.rota.takeTurn()
		first = q.across(due, func(c routing.Crossing) int64 {
			return serious*count(c.To == chief) + notable*a.rota.linkRecency(c) + slight*a.rota.holderRecency(c.To)
		})
	}
	if first == nil {
		return nil, nil
	}
	used := q.kin(first.Holders())
	pursued := chief != "" && !slices.Contains(used, chief)
	weigh := func(c routing.Crossing) int64 {
		shared := count(slices.Contains(used, c.To)) + count(c == first.Crossing(c.Stage))
		weight := grave*shared + notable*a.rota.holderRecency(c.To) + slight*a.rota.linkRecency(c)
		if pursued && c.To == chief {
			return weight - grave/2
		}
		return weight + serious*count(pursued)*a.strikes(chief, c.To)
	}
	second, _ = q.graph.Lightest(func(c routing.Crossing) (int64, bool) { return weigh(c), c != due })
	if second == nil { // Every route has that link.
		second, _ = q.graph.Lightest(func(c routing.Crossing) (int64, bool) { return weigh(c), true })
	}
	return first, second
}

func count(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// strikes counts the unexplained bad routes that both peers were on.
func (a *Auditor) strikes(x, y peer.ID) (n int64) {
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
			if lead := a.strikes(id, id) - a.strikes(chief, chief); lead > 0 || lead == 0 && a.rota.holderRecency(id) < a.rota.holderRecency(chief) {
				chief = id
			}
		}
	}
	return chief
}

// accumulate catches a holder that cheats only now and then, and so passes when it is tested again. It is blamed once it has been
// on three bad routes that no two other peers could account for.
func (a *Auditor) accumulate(ring Ring, bad []routing.Route) peer.ID {
	for _, route := range bad {
		a.unexplained = append(a.unexplained, evidence{route.Holders(), a.rota.audit})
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

// kin returns ids together with every other holder that their operators run.
func (r Ring) kin(ids []peer.ID) []peer.ID {
	all := slices.Clone(ids)
	for _, h := range r.Holders {
		if slices.ContainsFunc(ids, func(id peer.ID) bool { return id != h.ID && r.Operators.Same(id, h.ID) }) {
			all = append(all, h.ID)
		}
	}
	return all
}
