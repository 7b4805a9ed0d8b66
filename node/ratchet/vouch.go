package ratchet

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A Witness is a running peer, with the runs that hold its links' current epochs.
type Witness struct {
	ID    peer.ID
	Run   string
	Stage int
	Pins  []mesh.Pin
	// Trusted is set for the entry and the holders that it has admitted.
	Trusted bool
}

// Vouched reports whether links show that a run has its folder's newest copy, whatever its codes. Trusted peers must
// vouch for it from both sides, directly or through others that wait like it, so that no single neighbour's word is enough.
func Vouched(subject Witness, witnesses []Witness, stages int) bool {
	return reaches(subject, witnesses, stages, transform.Out, stages-1) && reaches(subject, witnesses, stages, transform.In, 1)
}

// reaches follows, stage by stage, the witnesses that have a pin on one side for a run found so far.
func reaches(subject Witness, witnesses []Witness, stages int, side transform.Side, step int) bool {
	found := map[mesh.Pin]bool{{Side: side, Neighbour: subject.ID, Run: subject.Run}: true}
	for stage := subject.Stage; stage != 0; {
		stage = (stage + step) % stages
		next := map[mesh.Pin]bool{}
		for _, w := range witnesses {
			if w.Stage != stage || !slices.ContainsFunc(w.Pins, func(s mesh.Pin) bool { return found[s] }) {
				continue
			}
			if w.Trusted {
				return true
			}
			next[mesh.Pin{Side: side, Neighbour: w.ID, Run: w.Run}] = true
		}
		found = next
	}
	return false
}
