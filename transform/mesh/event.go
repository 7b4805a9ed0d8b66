package mesh

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// An Event is something that happened to a link or a request for one. It holds no secret.
type Event struct {
	Kind EventKind
	Link transform.LinkID // zero if the event concerns no one link
	Side transform.Side
	Peer peer.ID
	// Detail is a sentence for people, safe to print.
	Detail string
}

// An EventKind classifies events. Those marked as warnings deserve an operator's attention.
type EventKind string

// The kinds of event.
const (
	EventState     EventKind = "state"      // a link appeared, changed State or was verified
	EventRotated   EventKind = "rotated"    // a link began a new epoch
	EventErased    EventKind = "erased"     // a link is gone
	EventSponsored EventKind = "sponsored"  // this peer handed a fork to Peer
	EventRefused   EventKind = "refused"    // a fork or a rotation was refused or timed out, here or there
	EventCopy      EventKind = "stale_copy" // warning: a backup or clone of Peer was refused
	EventRival     EventKind = "rival"      // warning: another copy of this peer's own folder was started, and has lost
	EventStore     EventKind = "store"      // warning: the Store failed, and the step will be tried again
)

func (m *Mesh) event(kind EventKind, l *link, detail string) {
	m.host.Event(Event{Kind: kind, Link: l.id, Side: l.side, Peer: l.neighbour, Detail: detail})
}
