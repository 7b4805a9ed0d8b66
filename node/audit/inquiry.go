package audit

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

// maxVotes limits the routes that are run in search of two that agree.
const maxVotes = 6

type run struct {
	route routing.Route
	trace Trace
	good  bool // meaningful once the inquiry has a judge
}

// An inquiry holds the routes that one audit has run, and their results.
type inquiry struct {
	Ring
	graph     *routing.Ring
	tolerance Tolerance
	runs      []run
	count     int
	// judge runs a route and says whether it is right. It is nil until the right answer is known.
	judge func(routing.Route) (bool, error)
}

// route returns the route whose holders have the least total reluctance, or nil if there is none. It passes through the
// holder through, if that is set, and through no holder of the operators in avoid.
// Neither speed nor load counts, or a holder could report its way out of audits.
func (q *inquiry) route(through peer.ID, avoid []peer.ID, reluctance func(peer.ID) int64) routing.Route {
	stage := -1
	if at := slices.IndexFunc(q.Holders, func(h routing.Holder) bool { return h.ID == through }); at >= 0 {
		stage = q.Holders[at].Stage
	} else if through != "" {
		return nil
	}
	avoid = q.kin(avoid)
	route, _ := q.graph.Lightest(func(c routing.Crossing) (int64, bool) {
		return reluctance(c.To), !slices.Contains(avoid, c.To) && (c.Stage != stage || c.From == through)
	})
	return route
}

// across returns the lightest route that takes a link, or nil.
func (q *inquiry) across(link routing.Crossing, weigh func(routing.Crossing) int64) routing.Route {
	route, _ := q.graph.Lightest(func(c routing.Crossing) (int64, bool) { return weigh(c), c.Stage != link.Stage || c == link })
	return route
}

func (q *inquiry) compare(route routing.Route) error {
	q.count++
	trace, err := q.Run(route)
	if err == nil {
		q.runs = append(q.runs, run{route: route, trace: trace})
	}
	return err
}

func (q *inquiry) test(route routing.Route) (good bool, err error) {
	q.count++
	good, err = q.judge(route)
	if err == nil {
		q.runs = append(q.runs, run{route: route, good: good})
	}
	return good, err
}

func (q *inquiry) investigate() (holder peer.ID, link transform.LinkID, err error) {
	if err := q.vote(); err != nil {
		return "", link, err
	}
	if q.judge == nil {
		if err := q.askCanary(); err != nil {
			return "", link, err
		}
	}
	bad := q.badRoutes()
	if len(bad) == 0 {
		return "", link, nil
	}
	for _, id := range bad[0].Holders() {
		if err := q.examine(id, bad[0]); err != nil {
			return "", link, err
		}
	}
	if holder = q.culprit(); holder != "" {
		return holder, link, nil
	}
	link, err = q.faultyLink(bad[0])
	return "", link, err
}

// vote looks for two routes that share no operator and agree. One cheat cannot be on both, so they are right.
func (q *inquiry) vote() error {
	for i := 0; i < len(q.runs) && len(q.runs) < maxVotes; i++ {
		rival := q.route("", q.runs[i].route.Holders(), q.uses)
		if q.runs[i].trace == nil || rival == nil || slices.ContainsFunc(q.runs, func(r run) bool { return slices.Equal(r.route, rival) }) {
			continue
		}
		if err := q.compare(rival); err != nil {
			return err
		}
		newest := q.runs[len(q.runs)-1]
		for _, other := range q.runs {
			if !overlap(q.kin(other.route.Holders()), rival.Holders()) && q.tolerance.agree(other.trace, newest.trace) {
				q.trust(other.trace, newest.trace)
				return nil
			}
		}
	}
	return nil
}

func (q *inquiry) trust(references ...Trace) {
	isGood := func(trace Trace) bool {
		return slices.ContainsFunc(references, func(reference Trace) bool { return q.tolerance.agree(reference, trace) })
	}
	for i := range q.runs {
		q.runs[i].good = isGood(q.runs[i].trace)
	}
	q.judge = func(route routing.Route) (bool, error) {
		trace, err := q.Run(route)
		return isGood(trace), err
	}
}

// askCanary tests the two disputed routes with the prompt whose answer is known.
// A cheat can recognise it and pass, but cannot use it to frame anyone.
func (q *inquiry) askCanary() error {
	disputed := q.runs[:2]
	q.runs, q.judge = nil, q.Canary
	for _, r := range disputed {
		if _, err := q.test(r.route); err != nil {
			return err
		}
	}
	return nil
}

func (q *inquiry) uses(id peer.ID) (n int64) {
	for _, r := range q.runs {
		if slices.Contains(r.route.Holders(), id) {
			n++
		}
	}
	return n
}

func (q *inquiry) cleared(id peer.ID) bool {
	return slices.ContainsFunc(q.runs, func(r run) bool { return r.good && slices.Contains(r.route.Holders(), id) })
}

func (q *inquiry) preferCleared(id peer.ID) int64 { return count(!q.cleared(id)) }

func (q *inquiry) badRoutes() []routing.Route {
	var bad []routing.Route
	for _, r := range q.runs {
		if !r.good {
			bad = append(bad, r.route)
		}
	}
	return bad
}

// examine tests one holder of a bad route on a route with different holders.
// If that is bad too, it tests each of those holders on a route without this one.
func (q *inquiry) examine(id peer.ID, bad routing.Route) error {
	route := q.route(id, without(bad.Holders(), id), q.preferCleared)
	if q.cleared(id) || route == nil {
		return nil
	}
	if good, err := q.test(route); good || err != nil {
		return err
	}
	for _, other := range without(route.Holders(), id) {
		if control := q.route(other, []peer.ID{id}, q.preferCleared); control != nil && !q.cleared(other) {
			if _, err := q.test(control); err != nil {
				return err
			}
		}
	}
	return nil
}

// culprit returns a holder that was on no good route and on two bad ones, provided that
// those two share no other operator, and that all their other holders were on good routes.
func (q *inquiry) culprit() peer.ID {
	companies := map[peer.ID][][]peer.ID{}
	for _, route := range q.badRoutes() {
		suspects := slices.DeleteFunc(route.Holders(), q.cleared)
		if len(suspects) != 1 {
			continue
		}
		id := suspects[0]
		company := without(route.Holders(), id)
		if slices.ContainsFunc(companies[id], func(earlier []peer.ID) bool { return !overlap(q.kin(earlier), company) }) {
			return id
		}
		companies[id] = append(companies[id], company)
	}
	return ""
}

func (q *inquiry) clearedHop(hop routing.Hop) bool {
	return slices.ContainsFunc(q.runs, func(r run) bool { return r.good && slices.Contains(r.route, hop) })
}

// faultyLink tries each doubtful link of a bad route on another route. It returns the only one that is then on no good route,
// if the route fails again. Either end may be at fault.
func (q *inquiry) faultyLink(bad routing.Route) (transform.LinkID, error) {
	company := q.kin(bad.Holders())
	for stage, hop := range bad {
		if q.clearedHop(hop) {
			continue
		}
		route := q.across(bad.Crossing(stage), func(c routing.Crossing) int64 {
			other := routing.Hop{Peer: c.From, Link: c.Link}
			doubtful := !q.clearedHop(other)
			return serious*count(doubtful && slices.Contains(bad, other)) + notable*count(slices.Contains(company, c.To)) + slight*count(doubtful)
		})
		if !slices.Equal(route, bad) {
			if _, err := q.test(route); err != nil {
				return transform.LinkID{}, err
			}
		}
	}
	doubtful := slices.DeleteFunc(slices.Clone(bad), q.clearedHop)
	if len(doubtful) != 1 {
		return transform.LinkID{}, nil
	}
	if good, err := q.test(bad); good || err != nil {
		return transform.LinkID{}, err
	}
	return doubtful[0].Link, nil
}
