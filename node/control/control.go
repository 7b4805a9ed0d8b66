// Package control is the protocol between a holder and an entry. The holder opens one channel to each entry.
package control

import (
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/node/ratchet"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Line returns the protocol and its limits.
func Line() wire.Line {
	return wire.Line{
		Protocol: wire.ID("control"), MaxPacket: 128 << 10, MaxQueue: 8 << 20,
		Opens: wire.Rate{PerSecond: 2, Burst: 20}, Packets: wire.Rate{PerSecond: 2000, Burst: 2000},
	}
}

// The packets. Their numbers are part of the protocol, so new ones go at the end.
const (
	KindArrive  = wire.FirstKind + iota // holder: Arrival, first of all
	KindStep                            // holder: ratchet.Codes. The entry sends them back once it has saved the next.
	KindReport                          // holder: Report
	KindOpened                          // holder: Outcome, in answer to KindOpen
	KindLost                            // holder: Outcome, for a session that it has dropped
	KindLease                           // entry: custody.Tenancy
	KindAdvice                          // entry: Advice
	KindVerdict                         // entry: Verdict
	KindOpen                            // entry: Open
	KindClose                           // entry: Close
	KindRevoked                         // entry: up to MaxRevoked signed revocations
	KindOrder                           // entry: Order
	KindResult                          // holder: Result, for each Order
	KindSound                           // holder: asks the entry to see which of its holders still answer
	KindSounded                         // entry: it has, and has sent any new Advice
	KindBeat                            // holder: Beat, ten times a second while it has one of the entry's sessions
)

// Limits on the lists in packets.
const (
	MaxLinks    = 128
	MaxSponsors = 12
	MaxRevoked  = 100
	// SessionIdle is how long a holder keeps a session that sends nothing.
	SessionIdle = 10 * time.Minute
)

// An Arrival asks for a lease.
type Arrival struct {
	Codes ratchet.Codes `json:"codes"`
	// Presence is signed with the run key that the lease is to name.
	Presence roster.Presence `json:"presence"`
	Pins     []mesh.Pin      `json:"pins,omitempty"`
}

// A Report is sent when it changes. Rotations do not change it.
type Report struct {
	// Ready is false while the holder downloads or drains, and Phase then says which.
	Ready bool    `json:"ready"`
	Phase Phase   `json:"phase,omitempty"`
	Speed float64 `json:"speed"`
	// Others counts the sessions of other entries.
	Others int            `json:"others"`
	Links  []routing.Link `json:"links"`
	// Pins vouch for neighbours that have lost a rolling code.
	Pins []mesh.Pin `json:"pins,omitempty"`
	// Revisions are those under which it takes sessions, and Declined those whose pay it has not agreed to.
	Revisions []revision.ID `json:"revisions,omitempty"`
	Declined  []revision.ID `json:"declined,omitempty"`
	// Trains says that it takes training sessions, and Versions which tuned ones it can serve.
	Trains   bool      `json:"trains,omitempty"`
	Versions []cid.Cid `json:"versions,omitempty"`
}

// Advice tells a holder where it stands.
type Advice struct {
	OnCycle bool `json:"on_cycle"`
	// Gap is where the ring is broken, if the entry has no route.
	Gap routing.Gap `json:"gap,omitzero"`
	// Unused says why the entry sends it no sessions, if there is a reason besides its links.
	Unused   string        `json:"unused,omitempty"`
	Sponsors []p2p.Contact `json:"sponsors"`
	Entries  []p2p.Contact `json:"entries"`
}

// A Verdict says how the canary fared on a holder's links.
type Verdict struct {
	Links  []transform.LinkID `json:"links"`
	Passed bool               `json:"passed"`
}

// Open asks a holder to pass a session from one link to another, with room for so many tokens.
type Open struct {
	Session links.Session    `json:"session"`
	In      transform.LinkID `json:"in"`
	Out     transform.LinkID `json:"out"`
	Tokens  int              `json:"tokens"`
	// Prompt is how many of those are the prompt.
	Prompt int `json:"prompt,omitempty"`
	// Key is for the seals on the session's frames.
	Key []byte `json:"key"`
	// Cache names the session's cache. If an earlier session has left one of that name, this one begins with up to Resume of its tokens.
	Cache  links.Session `json:"cache"`
	Resume int           `json:"resume,omitempty"`
	// Convoy says that the route is on one machine, so that its sessions go round as one batch.
	Convoy bool `json:"convoy,omitempty"`
	// Borrows says that the session is to end as soon as the holder has any other kind.
	Borrows bool `json:"borrows,omitempty"`
	// Revision has the weights, and the pay.
	Revision revision.ID `json:"revision,omitempty"`
	// Version is undefined for the base model.
	Version cid.Cid `json:"version,omitzero"`
	// Training makes it a session of orders, which has no cache or seals.
	Training *train.Settings `json:"training,omitempty"`
	// Pretraining makes it such a session for one minibatch, in which every weight learns. It is paid when its round is accepted.
	Pretraining *pretrain.Terms `json:"pretraining,omitempty"`
}

// A Beat shows that a holder is there, and names the neighbours that it has heard since the last.
type Beat struct {
	Heard []peer.ID `json:"heard,omitempty"`
}

// Close ends the session that has a cache, or frees the cache that one left.
type Close struct {
	Cache links.Session `json:"cache"`
	// Keep asks the holder to keep its cache, while it has the room.
	Keep bool `json:"keep,omitempty"`
}

// An Outcome is what became of a session.
type Outcome struct {
	Session links.Session `json:"session"`
	Refusal *wire.Refusal `json:"refusal,omitempty"`
	// Cached counts the tokens with which an opened session begins.
	Cached int `json:"cached,omitempty"`
	// Replays says that the holder can replay its outputs for all of those.
	Replays bool `json:"replays,omitempty"`
	// Gaps are the positions among those from which it cannot go on.
	Gaps []model.Range `json:"gaps,omitempty"`
	// Branches says that the session has room for rival guesses.
	Branches bool `json:"branches,omitempty"`
	// Neighbour is set if the holder says that the fault lies between it and that peer.
	Neighbour peer.ID `json:"neighbour,omitempty"`
	// NotFinite says that the fault was a NaN or an infinity, which an audit counts as a wrong answer.
	NotFinite bool `json:"not_finite,omitempty"`
}
