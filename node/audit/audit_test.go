package audit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

func name(stage, replica int) peer.ID { return peer.ID(fmt.Sprintf("%d-%d", stage, replica)) }

func linkOf(from, to peer.ID) transform.LinkID {
	sum := sha256.Sum256([]byte(from + ">" + to))
	return transform.LinkID(sum[:16])
}

// world links every holder to every holder of the next stage. spoil says how wrong a route comes back.
func world(stages, replicas int, spoil func(routing.Route) float32) Ring {
	members := func(stage int) (ids []peer.ID) {
		if stage = (stage + stages) % stages; stage == 0 {
			return []peer.ID{name(0, 0)}
		}
		for replica := range replicas {
			ids = append(ids, name(stage, replica))
		}
		return ids
	}
	ring := Ring{Stages: stages}
	for stage := range stages {
		for _, id := range members(stage) {
			h := routing.Holder{ID: id, Stage: stage, Speed: 100}
			for _, from := range members(stage - 1) {
				h.Links = append(h.Links, routing.Link{ID: linkOf(from, id), Side: transform.In, Neighbour: from, Verified: true})
			}
			for _, to := range members(stage + 1) {
				h.Links = append(h.Links, routing.Link{ID: linkOf(id, to), Side: transform.Out, Neighbour: to, Verified: true})
			}
			if stage == 0 {
				ring.Entry = h
			} else {
				ring.Holders = append(ring.Holders, h)
			}
		}
	}
	ring.Run = func(route routing.Route) (Trace, error) { return Trace{{1, spoil(route)}}, nil }
	ring.Canary = func(route routing.Route) (bool, error) { return spoil(route) == 0, nil }
	return ring
}

func on(route routing.Route, id peer.ID) bool { return slices.Contains(route.Holders(), id) }

func newAuditor() *Auditor { return New(ToleranceFor(model.Q8_0)) }

func firstBlame(t *testing.T, ring Ring, most int) (Finding, int) {
	t.Helper()
	auditor := newAuditor()
	for n := 1; n <= most; n++ {
		finding, err := auditor.Audit(ring)
		if err != nil {
			t.Fatal(err)
		}
		if finding.Holder != "" || finding.Link != (transform.LinkID{}) {
			return finding, n
		}
	}
	return Finding{}, most
}

func TestASteadyCheatIsIsolatedWithinFiveAudits(t *testing.T) {
	for stages := 2; stages <= 5; stages++ {
		for replicas := 2; replicas <= 8; replicas++ {
			for _, cheat := range []peer.ID{name(1, 0), name(stages-1, replicas-1)} {
				ring := world(stages, replicas, func(r routing.Route) float32 {
					if on(r, cheat) {
						return 1
					}
					return 0
				})
				if finding, _ := firstBlame(t, ring, 5); finding.Holder != cheat {
					t.Errorf("%d stages of %d: blamed %q, want %q", stages, replicas, string(finding.Holder), string(cheat))
				}
			}
		}
	}
}

// The cheat chooses freely, for each route that it is on, whether to spoil it and how.
func TestOneCheatCannotGetAnotherHolderBlamed(t *testing.T) {
	caught := 0
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 1))
		stages, replicas := 2+random.IntN(4), 2+random.IntN(3)
		cheat, victim := name(1+random.IntN(stages-1), random.IntN(replicas)), name(1+random.IntN(stages-1), random.IntN(replicas))
		chance, targeted, steady := random.Float64(), random.IntN(2) == 0, random.IntN(2) == 0
		ring := world(stages, replicas, func(r routing.Route) float32 {
			switch {
			case !on(r, cheat), targeted && !on(r, victim), !targeted && random.Float64() > chance:
				return 0
			case steady:
				return 1
			}
			return 1 + 9*random.Float32()
		})
		auditor := newAuditor()
		for range 20 {
			finding, err := auditor.Audit(ring)
			if err != nil || finding.Holder != "" && finding.Holder != cheat {
				t.Fatalf("seed %d: blamed %q for %q (%v)", seed, string(finding.Holder), string(cheat), err)
			}
			own := ring.Holders[slices.IndexFunc(ring.Holders, func(h routing.Holder) bool { return h.ID == cheat })].Links
			if !targeted && finding.Link != (transform.LinkID{}) && !slices.ContainsFunc(own, func(l routing.Link) bool { return l.ID == finding.Link }) {
				t.Fatalf("seed %d: isolated a link between honest holders", seed)
			}
			if finding.Holder == cheat {
				caught++
				break
			}
		}
	}
	if caught < 500 {
		t.Errorf("only %d cheats were caught", caught)
	}
}

func TestTwoSteadyCheatsDoNotFrameTheHolderBetweenThem(t *testing.T) {
	cheats := []peer.ID{name(1, 0), name(1, 1)}
	ring := world(3, 4, func(r routing.Route) float32 { return float32(slices.Index(cheats, r[1].Peer) + 1) })
	if finding, _ := firstBlame(t, ring, 10); !slices.Contains(cheats, finding.Holder) {
		t.Errorf("blamed %q", string(finding.Holder))
	}
}

func TestOneOperatorsHoldersCannotOutvoteAnHonestOne(t *testing.T) {
	honest := name(1, 2)
	ring := world(3, 3, func(r routing.Route) float32 {
		if on(r, honest) {
			return 0
		}
		return 1
	})
	ring.Operators = Operators{name(1, 0): "mallory", name(1, 1): "mallory"}
	if finding, _ := firstBlame(t, ring, 20); !ring.Operators.Same(finding.Holder, name(1, 0)) {
		t.Errorf("blamed %q", string(finding.Holder))
	}
}

func TestACheatInOneSessionOfTenIsCaughtInTheEnd(t *testing.T) {
	for seed := range uint64(20) {
		random, cheat := rand.New(rand.NewPCG(seed, 2)), name(1, 1)
		ring := world(3, 3, func(r routing.Route) float32 {
			if on(r, cheat) && random.IntN(10) == 0 {
				return 1
			}
			return 0
		})
		auditor := newAuditor()
		var finding Finding
		for n := 0; n < 1000 && finding.Holder == ""; n++ {
			finding, _ = auditor.Audit(ring)
		}
		if finding.Holder != cheat {
			t.Errorf("seed %d: blamed %q", seed, string(finding.Holder))
		}
	}
}

func TestALostConnectionAndALoneRouteBlameNobody(t *testing.T) {
	ring, lost := world(3, 3, func(routing.Route) float32 { return 0 }), errors.New("lost")
	ring.Run = func(routing.Route) (Trace, error) { return nil, lost }
	if finding, err := newAuditor().Audit(ring); !errors.Is(err, lost) || finding.Holder != "" {
		t.Errorf("got %+v, %v", finding, err)
	}
	if _, err := newAuditor().Audit(world(3, 1, nil)); !errors.Is(err, errOneRoute) {
		t.Errorf("got %v", err)
	}
}

func TestComparisonAllowsAnOddTokenButNotASteadyOrGrossDifference(t *testing.T) {
	tolerance := ToleranceFor(model.Q8_0)
	slight := []float32{1, float32(tolerance.Typical+tolerance.Worst) / 2}
	c := Comparison{Tolerance: tolerance}
	for i := range 100 {
		if other := [][]float32{{1, 0}, {1, 0}, slight}[i%3]; !c.Agree([]float32{1, 0}, other) {
			t.Fatalf("token %d was refused", i)
		}
	}
	agreed := 0
	for agreed < 100 && c.Agree([]float32{1, 0}, slight) {
		agreed++
	}
	if agreed > 15 {
		t.Errorf("a steady difference passed for %d tokens", agreed)
	}
	if fresh := (Comparison{Tolerance: tolerance}); fresh.Agree([]float32{1, 0}, []float32{0, 0}) {
		t.Error("a state of zeros passed")
	}
}

func TestARingWithAGapIsNotAudited(t *testing.T) {
	ring := world(3, 2, nil)
	ring.Holders = ring.Holders[:2]
	if _, err := newAuditor().Audit(ring); !errors.Is(err, errOneRoute) {
		t.Errorf("got %v", err)
	}
}
