package mesh_test

import (
	"testing"
	"time"

	"github.com/gimbal/gimbal/transform/mesh"
)

func TestHurryRotatesOutgoingLinksOnceWithinTheNeighboursLimit(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3, Rotate: time.Hour})
	n, next, previous := s.nodes[1], s.nodes[2], s.nodes[0]
	s.run(time.Second)
	n.Hurry()
	s.run(time.Minute)
	if outgoing, incoming := n.link(out, next).Rotations, n.link(in, previous).Rotations; outgoing != 2 || incoming != 1 {
		t.Errorf("%d rotations out and %d in, want 2 and 1", outgoing, incoming)
	}
	for range 20 {
		n.Hurry()
		s.run(time.Second)
	}
	if l := n.link(out, next); l.Rotations > 4 || l.State != mesh.Live {
		t.Errorf("after many hurries: %+v", l)
	}
}
