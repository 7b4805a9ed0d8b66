package audit

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

func takes(route routing.Route, link transform.LinkID) bool {
	return slices.ContainsFunc(route, func(hop routing.Hop) bool { return hop.Link == link })
}

// sparseWorld lacks some links and has not verified others. Its holders differ in speed, and some share an operator.
func sparseWorld(random *rand.Rand, spoil func(routing.Route) float32) Ring {
	ring := world(2+random.IntN(4), 2+random.IntN(3), spoil)
	lacking, fates := random.Float64()/2, map[transform.LinkID]float64{}
	thin := func(h *routing.Holder) {
		for i, link := range h.Links {
			if fates[link.ID] == 0 {
				fates[link.ID] = random.Float64()
			}
			h.Links[i].Verified, h.Links[i].RTT = fates[link.ID] > lacking, time.Duration(random.IntN(200))*time.Millisecond
		}
		h.Links = slices.DeleteFunc(h.Links, func(link routing.Link) bool { return fates[link.ID] < lacking/2 })
		h.Speed = 1 + 200*random.Float64()
	}
	thin(&ring.Entry)
	ring.Operators = Operators{}
	for i, h := range ring.Holders {
		thin(&ring.Holders[i])
		ring.Operators[h.ID] = fmt.Sprint(h.Stage, random.IntN(6))
	}
	return ring
}

// everyRoute lists by brute force the routes that a session could take. It returns their links too.
func everyRoute(ring Ring) (routes []routing.Route, links []transform.LinkID) {
	var extend func(route routing.Route, at routing.Holder)
	extend = func(route routing.Route, at routing.Holder) {
		for _, link := range at.Links {
			if link.Side != transform.Out || !link.Verified {
				continue
			}
			longer := append(slices.Clone(route), routing.Hop{Peer: at.ID, Link: link.ID})
			if next := slices.IndexFunc(ring.Holders, func(h routing.Holder) bool { return h.ID == link.Neighbour }); next >= 0 {
				extend(longer, ring.Holders[next])
			} else if link.Neighbour == ring.Entry.ID {
				routes = append(routes, longer)
			}
		}
	}
	extend(nil, ring.Entry)
	for _, hop := range slices.Concat(routes...) {
		if !slices.Contains(links, hop.Link) {
			links = append(links, hop.Link)
		}
	}
	return routes, links
}

// In half of the worlds a holder spoils one route in five, to draw the audits to itself.
func TestEveryLinkIsComparedWithinAsManyAuditsAsThereAreLinks(t *testing.T) {
	worlds := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 3))
		var ran []routing.Route
		ring := sparseWorld(random, func(r routing.Route) float32 {
			ran = append(ran, r)
			return float32(count(seed%2 == 0 && on(r, name(1, 0)) && random.IntN(5) == 0))
		})
		routes, links := everyRoute(ring)
		if len(routes) < 2 {
			continue
		}
		worlds++
		avoidable := slices.DeleteFunc(slices.Clone(links), func(link transform.LinkID) bool {
			return !slices.ContainsFunc(routes, func(r routing.Route) bool { return !takes(r, link) })
		})
		auditor, last := newAuditor(), map[transform.LinkID]int{}
		for n := 1; n <= 2*len(links)+1; n++ {
			ran = nil
			finding, err := auditor.Audit(ring)
			if err != nil || finding.Holder != "" && finding.Holder != name(1, 0) {
				t.Fatalf("seed %d, audit %d: blamed %q (%v)", seed, n, string(finding.Holder), err)
			}
			for _, link := range avoidable {
				if takes(ran[0], link) != takes(ran[1], link) {
					last[link] = n
				}
				if n-last[link] >= len(links) {
					t.Fatalf("seed %d: one of %d links was not compared in audits %d to %d", seed, len(links), last[link]+1, n)
				}
			}
		}
	}
	if worlds < 200 {
		t.Errorf("only %d worlds had two routes", worlds)
	}
}

// The fault is on the fastest route, and the same each time, so two routes that both have it agree.
func TestAFaultyLinkOfTheSessionsRouteIsNoticedAndOnlyItsEndsAnswerForIt(t *testing.T) {
	noticed := 0
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 4))
		var faulty routing.Crossing
		ring := sparseWorld(random, func(r routing.Route) float32 { return float32(count(takes(r, faulty.Link))) })
		routes, links := everyRoute(ring)
		fastest, err := routing.NewRing(ring.Entry, ring.Stages, ring.Holders).Fastest()
		if err != nil {
			continue
		}
		faulty = fastest.Crossing(random.IntN(ring.Stages))
		if !slices.ContainsFunc(routes, func(r routing.Route) bool { return !takes(r, faulty.Link) }) {
			continue
		}
		auditor, disagreed := newAuditor(), false
		for range links {
			finding, err := auditor.Audit(ring)
			// The entry is trusted, so a holder answers for its link with it.
			withEntry := faulty.From == ring.Entry.ID && finding.Holder == faulty.To || faulty.To == ring.Entry.ID && finding.Holder == faulty.From
			if err != nil || finding.Holder != "" && !withEntry || finding.Link != (transform.LinkID{}) && finding.Link != faulty.Link {
				t.Fatalf("seed %d: got %+v, %v for %q to %q", seed, finding, err, string(faulty.From), string(faulty.To))
			}
			disagreed = disagreed || !finding.Agreed
		}
		if noticed++; !disagreed {
			t.Fatalf("seed %d: %d audits missed the link from %q to %q", seed, len(links), string(faulty.From), string(faulty.To))
		}
	}
	if noticed < 400 {
		t.Errorf("only %d worlds had a link to spoil", noticed)
	}
}

func TestAFramerLosesOnlyItsOwnLink(t *testing.T) {
	for stages := 3; stages <= 5; stages++ {
		for replicas := 2; replicas <= 4; replicas++ {
			for pair := range (stages - 2) * replicas * replicas {
				stage := 1 + pair/(replicas*replicas)
				link := linkOf(name(stage, pair%replicas), name(stage+1, pair/replicas%replicas))
				ring := world(stages, replicas, func(r routing.Route) float32 { return float32(count(takes(r, link))) })
				if finding, _ := firstBlame(t, ring, replicas*(2+replicas*(stages-2))); finding.Holder != "" || finding.Link != link {
					t.Errorf("%d stages of %d, pair %d: got %+v, want the link between them", stages, replicas, pair, finding)
				}
			}
		}
	}
}

func TestAHolderCannotKeepOtherLinksFromTheirTurn(t *testing.T) {
	const pest, links = peer.ID("1-0"), 15
	for trick, play := range map[string]func(ring *Ring, n int){
		"new links for each audit": func(ring *Ring, n int) {
			for _, h := range append(ring.Holders, ring.Entry) {
				for i, link := range h.Links {
					if h.ID == pest || link.Neighbour == pest {
						h.Links[i].ID[0] = byte(n)
					}
				}
			}
		},
		"coming and going": func(ring *Ring, n int) { ring.Holders = ring.Holders[n%2:] },
		"hanging up on its own turns": func(ring *Ring, _ int) {
			run, first := ring.Run, true
			ring.Run = func(r routing.Route) (Trace, error) {
				if first && on(r, pest) {
					return nil, errors.New("lost")
				}
				first = false
				return run(r)
			}
		},
	} {
		for pair := range 6 {
			link, auditor, noticed := linkOf(name(1, 1+pair/3), name(2, pair%3)), newAuditor(), false
			for n := range 2 * links { // The fault begins half way.
				ring := world(3, 3, func(r routing.Route) float32 { return float32(count(n >= links && takes(r, link))) })
				play(&ring, n)
				finding, _ := auditor.Audit(ring)
				noticed = noticed || finding.Compared && !finding.Agreed
			}
			if !noticed {
				t.Errorf("%s hid pair %d", trick, pair)
			}
		}
	}
}
