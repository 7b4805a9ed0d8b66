package routing

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A world is the truth from which reports are made. Its first holder is the entry that routes.
type world struct {
	stages  int
	holders []Holder
	links   []trueLink // those that both ends report
}

type trueLink struct {
	id       transform.LinkID
	from, to int
	verified bool
	rtt      time.Duration
}

func randomWorld(random *rand.Rand) *world {
	w := &world{stages: 2 + random.IntN(3)}
	for i := range w.stages + random.IntN(8) {
		stage := random.IntN(w.stages)
		if i == 0 || i < w.stages && random.IntN(10) > 0 {
			stage = i
		}
		w.holders = append(w.holders, Holder{
			ID: peer.ID(fmt.Sprint("peer", i)), Stage: stage, Speed: math.Pow(10, 5*random.Float64()-1.9),
			Sessions: random.IntN(3) * random.IntN(100), Penalty: time.Duration(random.IntN(2)) * time.Second,
		})
	}
	for i := range 10 * len(w.holders) {
		l := trueLink{id: transform.LinkID{byte(i), 1}, from: random.IntN(len(w.holders)), to: random.IntN(len(w.holders)), verified: true}
		from, to := &w.holders[l.from], &w.holders[l.to]
		reports := 0
		for _, end := range []struct {
			at, other *Holder
			side      transform.Side
		}{{from, to, transform.Out}, {to, from, transform.In}} {
			if random.IntN(8) > 0 {
				report := Link{ID: l.id, Side: end.side, Neighbour: end.other.ID, Verified: random.IntN(5) > 0, RTT: time.Duration(random.IntN(3e8))}
				end.at.Links = append(end.at.Links, report)
				l.verified, l.rtt, reports = l.verified && report.Verified, max(l.rtt, report.RTT), reports+1
			}
		}
		if reports == 2 {
			w.links = append(w.links, l)
		}
	}
	return w
}

type cycle struct {
	route      Route
	unverified []transform.LinkID
	seconds    float64
}

// cycles is the brute-force twin: it walks every way round.
func (w *world) cycles(at int, so cycle) (all []cycle) {
	if len(so.route) == w.stages {
		if at == 0 {
			return []cycle{so}
		}
		return nil
	}
	for _, l := range w.links {
		to := w.holders[l.to]
		if l.from != at || to.Stage != (len(so.route)+1)%w.stages {
			continue
		}
		next := cycle{append(slices.Clone(so.route), Hop{w.holders[at].ID, l.id}), slices.Clone(so.unverified),
			so.seconds + l.rtt.Seconds()/2 + float64(1+to.Sessions)/to.Speed + to.Penalty.Seconds()}
		if !l.verified {
			next.unverified = append(next.unverified, l.id)
		}
		all = append(all, w.cycles(l.to, next)...)
	}
	return all
}

func checkBest(t *testing.T, seed uint64, allowed []cycle, route Route, err error) {
	t.Helper()
	if _, isGap := errors.AsType[*Gap](err); isGap && len(allowed) == 0 {
		return
	}
	at := slices.IndexFunc(allowed, func(c cycle) bool { return slices.Equal(c.route, route) })
	if at < 0 {
		t.Fatalf("seed %d: got %v (%v), which is none of the %d allowed cycles", seed, route, err, len(allowed))
	}
	for _, other := range allowed {
		if fewer := len(allowed[at].unverified) - len(other.unverified); fewer > 0 || fewer == 0 && other.seconds < allowed[at].seconds-1e-6 {
			t.Fatalf("seed %d: chose %+v over %+v", seed, allowed[at], other)
		}
	}
}

func TestRoutesMatchBruteForce(t *testing.T) {
	routed := 0
	const seeds = 1500
	for seed := range uint64(seeds) {
		w := randomWorld(rand.New(rand.NewPCG(seed, 0)))
		ring, all := NewRing(w.holders[0], w.stages, w.holders[1:]), w.cycles(0, cycle{})
		route, err := ring.Fastest()
		checkBest(t, seed, slices.DeleteFunc(slices.Clone(all), func(c cycle) bool { return len(c.unverified) > 0 }), route, err)
		if err == nil {
			routed++
		}
		on, unverified := ring.Cycles()
		for _, h := range w.holders {
			if want := slices.ContainsFunc(all, func(c cycle) bool {
				return slices.ContainsFunc(c.route, func(hop Hop) bool { return hop.Peer == h.ID })
			}); on[h.ID] != want {
				t.Fatalf("seed %d: %q on a cycle: %t, want %t", seed, string(h.ID), on[h.ID], want)
			}
		}
		for _, l := range w.links {
			through := slices.DeleteFunc(slices.Clone(all), func(c cycle) bool {
				return !slices.ContainsFunc(c.route, func(hop Hop) bool { return hop.Link == l.id })
			})
			route, err := ring.Through(l.id)
			checkBest(t, seed, through, route, err)
			if slices.Contains(unverified, l.id) != (len(through) > 0 && !l.verified) {
				t.Fatalf("seed %d: link %v is wrongly listed, or left out, as unverified", seed, l.id)
			}
		}
	}
	if routed < seeds/4 || routed > seeds*9/10 {
		t.Errorf("%d of %d worlds have a route, so one outcome is hardly tested", routed, seeds)
	}
}

func simpleRing(stages int) []Holder {
	holders := make([]Holder, stages)
	id := func(stage int) peer.ID { return peer.ID(fmt.Sprint(stage % stages)) }
	for i := range holders {
		holders[i] = Holder{ID: id(i), Stage: i, Speed: 10, Links: []Link{
			{ID: transform.LinkID{byte(i)}, Side: transform.Out, Neighbour: id(i + 1), Verified: true},
			{ID: transform.LinkID{byte((i + stages - 1) % stages)}, Side: transform.In, Neighbour: id(i + stages - 1), Verified: true},
		}}
	}
	return holders
}

func TestAGapNamesItsStage(t *testing.T) {
	for stage := range 4 {
		holders := simpleRing(4)
		holders[stage].Links[1].Verified = false
		_, err := NewRing(holders[0], 4, holders[1:]).Fastest()
		if gap, ok := errors.AsType[*Gap](err); !ok || *gap != (Gap{Stage: stage, Unlinked: true}) || !strings.Contains(err.Error(), fmt.Sprint("to stage ", stage)) {
			t.Errorf("no link into stage %d: %v", stage, err)
		}
		holders[stage].Stage = 99
		_, err = NewRing(holders[0], 4, holders[1:]).Fastest()
		if gap, ok := errors.AsType[*Gap](err); !ok || *gap != (Gap{Stage: stage}) || !strings.Contains(err.Error(), fmt.Sprint("of stage ", stage)) {
			t.Errorf("no holder of stage %d: %v", stage, err)
		}
	}
	if _, err := NewRing(Holder{}, -1, nil).Fastest(); err == nil {
		t.Error("a ring of no stages has a route")
	}
}

func TestAbsurdReportsCannotWrapRoundToCheap(t *testing.T) {
	for _, absurd := range []Holder{{Speed: math.NaN()}, {Speed: -1}, {Speed: 1e-300}, {Speed: 10, Sessions: math.MaxInt}} {
		holders := simpleRing(2)
		absurd.ID, absurd.Stage = "absurd", 1
		for _, link := range holders[1].Links {
			link.ID[1], link.RTT = 1, math.MinInt64
			absurd.Links = append(absurd.Links, link)
		}
		for _, link := range holders[0].Links {
			link.ID[1], link.Neighbour = 1, absurd.ID
			holders[0].Links = append(holders[0].Links, link)
		}
		if route, err := NewRing(holders[0], 2, []Holder{absurd, holders[1]}).Fastest(); err != nil || route[1].Peer == absurd.ID {
			t.Errorf("%+v: got %v, %v", absurd, route, err)
		}
	}
}

func TestARingOfOneStageIsItsEntryAlone(t *testing.T) {
	ring := NewRing(Holder{ID: "entry"}, 1, []Holder{{ID: "seat", Stage: 1}})
	route, err := ring.Fastest()
	if on, unverified := ring.Cycles(); err != nil || len(route) != 1 || route[0].Peer != "entry" || !on["entry"] || on["seat"] || len(unverified) > 0 {
		t.Errorf("got %v and %v, with %v on cycles and %v unverified", route, err, on, unverified)
	}
}
