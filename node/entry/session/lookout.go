package session

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// Beat is how often a holder with a session shows that it is there, and how often a Lookout looks.
	Beat = 100 * time.Millisecond
	// A holder is quiet after so many beats and a round trip, which is time for a lost packet to be sent again.
	quietBeats = 4
	// A holder that others hear, and the entry has not for so many beats, has its words stuck behind its frames.
	muffledBeats = 2
)

// A Sign is what has come of a holder in the last beat.
type Sign struct {
	// Heard says that the entry has heard it, and Vouched that a neighbour on a route has.
	Heard, Vouched bool
	RTT            time.Duration
}

// A Lookout tells which holders have been quiet for long enough to start a spare. That is far too soon to call them dead.
// It counts beats and not time, so that a pause of the entry's own process is not taken for everyone's silence.
// One goroutine uses it. The zero value is ready.
type Lookout struct{ missed map[peer.ID]missedBeats }

// missedBeats are those in a row in which the entry did not hear a holder, and in which nobody did.
type missedBeats struct{ unheard, unseen int }

// Look takes a beat's signs from the holders of the open routes, and returns those that are quiet.
func (l *Lookout) Look(routes [][]peer.ID, signs map[peer.ID]Sign) (quiet []peer.ID) {
	if l.missed == nil {
		l.missed = map[peer.ID]missedBeats{}
	}
	maps.DeleteFunc(l.missed, func(id peer.ID, _ missedBeats) bool {
		_, watched := signs[id]
		return !watched
	})
	for id, sign := range signs {
		switch missed := l.missed[id]; {
		case sign.Heard:
			l.missed[id] = missedBeats{}
		case sign.Vouched:
			l.missed[id] = missedBeats{unheard: missed.unheard + 1}
		default:
			l.missed[id] = missedBeats{missed.unheard + 1, missed.unseen + 1}
		}
	}
	// On a slow uplink only the next holder hears a peer. If that one is muffled too, its word cannot be expected.
	for _, route := range routes {
		muffled := false
		for _, id := range slices.Backward(route) {
			missed := l.missed[id]
			if muffled {
				missed.unseen = 0
			}
			l.missed[id], muffled = missed, missed.unheard >= muffledBeats && missed.unseen == 0
		}
	}
	for id, missed := range l.missed {
		if missed.unseen > quietBeats+int(signs[id].RTT/Beat) {
			quiet = append(quiet, id)
		}
	}
	slices.Sort(quiet)
	return quiet
}
