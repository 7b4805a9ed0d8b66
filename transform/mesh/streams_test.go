package mesh_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Offers are rationed by the period, so a rotation that is begun too often never ends.
func TestNeighboursWhoDialEachOtherAtOnceRotateAtOnce(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		draw := func() time.Duration { return time.Duration(random.ExpFloat64() * float64(10*time.Millisecond)) }
		s := newSwarm(t, mesh.Config{Stages: 2 + int(seed%2), Rotate: time.Hour})
		s.delay = draw
		for i, n := range s.nodes {
			n.workTime = 3 * draw()
			s.connect(n, s.nodes[(i+1)%len(s.nodes)])
		}
		for i, n := range s.nodes {
			s.run(3 * draw())
			s.connect(s.nodes[(i+1)%len(s.nodes)], n)
		}
		s.run(3 * time.Second)
		joiner := s.join(1)
		for _, n := range slices.Repeat(s.nodes[:len(s.nodes)-1], 2) {
			s.connect(joiner, n)
			s.run(3 * draw())
		}
		s.run(3 * time.Second)
		for _, n := range s.nodes {
			if n.live(in) == 0 || n.live(out) == 0 || slices.ContainsFunc(n.Links(), func(l mesh.LinkInfo) bool { return l.State != mesh.Live }) {
				t.Errorf("seed %d: stage %d has the links %+v", seed, n.stage, n.Links())
			}
		}
	}
}

func TestStreamsThatBreakInMidRotationDoNotCostAPeriod(t *testing.T) {
	for _, spare := range []bool{false, true} {
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := newSwarm(t, mesh.Config{Stages: 2, Rotate: time.Hour})
			a, b := s.nodes[0], s.nodes[1]
			s.delay = func() time.Duration { return time.Duration(random.ExpFloat64() * float64(10*time.Millisecond)) }
			b.workTime = time.Second
			conn := s.connect(a, b)
			for range 6 {
				s.run(200 * time.Millisecond)
				if !spare {
					s.hangUp(conn)
				}
				next := s.connect(a, b)
				s.run(100 * time.Millisecond)
				s.hangUp(conn)
				conn = next
			}
			if s.run(25 * time.Second); a.live(in) != 1 || a.live(out) != 1 {
				t.Errorf("seed %d, with a spare stream %v: the links are %+v", seed, spare, a.Links())
			}
		}
	}
}

func TestANeighbourCannotMakeAPeerComputeByBreakingRotationsOff(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	victim, hostile := s.nodes[1], s.nodes[2]
	victim.workTime, hostile.rotate = time.Second, time.Millisecond
	hostile.start()
	s.delay = func() time.Duration { return time.Millisecond }
	s.filter = func(from, to *node, msg *mesh.Message) bool {
		if from == hostile && to == victim && msg.Step != nil && msg.Step.Kind == transform.Prepared {
			*msg = mesh.Message{Kind: mesh.KindRefuse, Link: msg.Step.Link, Reason: mesh.ReasonUnknown}
		}
		return true
	}
	if s.run(200 * time.Second); victim.link(out, hostile).Rotations > 0 || victim.jobs < 10 || victim.jobs > 40 {
		t.Errorf("it computed for %d of 200 seconds, and its budget is 20; its links are %+v", victim.jobs, victim.Links())
	}
}
