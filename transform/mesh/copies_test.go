package mesh_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Package linkfaults has the stories of honest copies. These have a neighbour or a thief who lies.

func TestANeighbourCannotForgeOrReplayARivalsClaim(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	entry, original := s.nodes[0], s.nodes[1]
	s.run(time.Second)
	clone := s.backUp(original)
	clone.start()
	if !clone.Unsure() || original.Unsure() {
		t.Error("the copy would advertise, or the original would not")
	}
	s.run(time.Second)
	i := slices.IndexFunc(clone.received, func(m mesh.Message) bool { return m.Kind == mesh.KindRival })
	if i < 0 || !errors.Is(clone.Displaced(), mesh.ErrRival) || original.Displaced() != nil || original.count(mesh.EventRival) != 1 {
		t.Fatalf("the copy says %v, and the original %v", clone.Displaced(), original.Displaced())
	}
	clone.setOffline(true)
	original.start()
	s.run(time.Second)
	replayed := *clone.received[i].Claim
	forged := replayed
	forged.Cleared = 100
	for _, claim := range []*mesh.Claim{&replayed, &forged, {}, nil} {
		original.Receive(original.link(in, entry).Conn, mesh.Message{Kind: mesh.KindRival, Claim: claim})
	}
	if !original.Cleared() || original.Displaced() != nil || original.count(mesh.EventRival) != 1 {
		t.Errorf("a restarted peer believes in a rival: %v", original.Displaced())
	}
}

func TestAnOldCopyCannotClaimAPin(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	original := s.nodes[1]
	s.run(time.Second)
	thief := s.backUp(original)
	s.run(time.Minute)
	s.filter = func(_, to *node, msg *mesh.Message) bool { // It does not care to hear that it is stale.
		return to != thief || msg.Step == nil || msg.Step.Kind != transform.Answer
	}
	thief.start()
	s.run(time.Minute)
	if slices.ContainsFunc(original.received, func(m mesh.Message) bool { return m.Kind == mesh.KindChallenge }) || original.live(in)+original.live(out) != 2 {
		t.Errorf("the original was challenged, or has the links %+v", original.Links())
	}
}

func TestOneNeighbourOfSeveralCannotStopAPeer(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	n, liar := s.nodes[1], s.join(2)
	s.run(time.Minute)
	s.filter = func(from, _ *node, msg *mesh.Message) bool {
		if from == liar && msg.Step != nil {
			msg.Step.Rotations += 9
		}
		return true
	}
	before := n.link(in, s.nodes[0]).Rotations
	n.start()
	if s.run(time.Minute); n.link(out, liar).State != mesh.Stale || n.Displaced() != nil || n.link(in, s.nodes[0]).Rotations <= before {
		t.Errorf("it says %v, with the links %+v", n.Displaced(), n.Links())
	}
}

func TestABackupThatIsCurrentOnOneSideLeavesThatSideToItsOriginal(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	original := s.nodes[1]
	s.run(time.Second)
	backup := s.backUp(original)
	original.Hurry()
	s.run(time.Second)
	original.setOffline(true)
	s.run(time.Minute)
	backup.start()
	if s.run(time.Minute); !errors.Is(backup.Displaced(), mesh.ErrStale) || backup.count(mesh.EventRotated) > 0 {
		t.Errorf("the backup says %v, with the links %+v", backup.Displaced(), backup.Links())
	}
	backup.setOffline(true)
	original.start()
	if s.run(time.Second); original.live(in)+original.live(out) != 2 || !original.Cleared() {
		t.Errorf("links %+v", original.Links())
	}
}

func TestNoNumberOfLiarsStopsAPeerThatIsLinkedOnBothSides(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 2})
	s.run(time.Second)
	liars := []*node{s.join(1), s.join(1), s.join(1)}
	s.run(time.Minute)
	for _, liar := range liars {
		if liar.setOffline(true); len(liar.disk) != 2 {
			t.Fatalf("a joiner has %d links", len(liar.disk))
		}
		for id, r := range liar.disk {
			r.End.Current.ID[0]++
			r.End.Rotations += 1000
			liar.disk[id] = r
		}
		liar.start()
	}
	if s.run(time.Minute); s.nodes[0].Displaced() != nil {
		t.Error(s.nodes[0].Displaced())
	}
}
