package ratchet

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A Witness is a running peer. Its Pins say which run of each neighbour has proved their link's current epoch.
type Witness struct {
	ID    peer.ID
	Run   string
	Stage int
	Pins  []mesh.Pin
	// Trusted is set for the entry and the holders that it has admitted.
	Trusted bool
}

// Vouched reports whether links show that a run has its folder's newest copy, whatever its codes. Trusted peers must
// vouch for it from both sides, directly or through other holders that are not yet admitted, so that no single neighbour's word is enough.
func Vouched(subject Witness, witnesses []Witness, stages int) bool {
	return reaches(subject, witnesses, stages, transform.Out, stages-1) && reaches(subject, witnesses, stages, transform.In, 1)
}

// reaches reports whether a chain of pins leads from a trusted witness to the subject. It walks away from the subject in one
// direction round the ring, and at each stage keeps the witnesses that have pinned a run kept at the stage before.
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
