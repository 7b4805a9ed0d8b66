// Package protocol is what tuners and trainers say to entries.
//
// A tuner has one channel for each session, which is the part of a run that uses one route.
// The tuner sends a request and waits for its reply. Any failure ends the channel, and the tuner begins again from its last checkpoint.
package protocol

import (
	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
)

// Line returns the protocol and its limits.
func Line() wire.Line {
	return wire.Line{
		Protocol: wire.ID("tune"), MaxPacket: 2 << 20, MaxQueue: 4 << 20,
		Opens: wire.Rate{PerSecond: 2, Burst: 20}, Packets: wire.Rate{PerSecond: 2000, Burst: 2000},
	}
}

// The packets.
const (
	KindBegin     = wire.FirstKind + iota // tuner: Begin, first of all
	KindReady                             // entry: Ready
	KindMinibatch                         // tuner: train.Minibatch
	KindCharged                           // entry: an empty object, before it works on the minibatch
	KindResult                            // entry: StepResult
	KindSave                              // tuner: Save
	KindSaved                             // entry: Saved
)

// Begin asks for a route.
type Begin struct {
	// Run is the tuner's own name for it, of up to 64 bytes.
	Run      string         `json:"run"`
	Settings train.Settings `json:"settings"`
	// Revision has the weights to train, and the price.
	Revision revision.ID `json:"revision,omitempty"`
	// From is empty in a new run.
	From Checkpoint `json:"from,omitzero"`
	// Version, if it is defined, gives a new run its first adapters.
	Version cid.Cid `json:"version,omitzero"`
}

// A Checkpoint is every stage's state after the same step.
type Checkpoint struct {
	Pieces []manifest.Content  `json:"pieces"`
	Guard  train.GradientGuard `json:"judge,omitzero"`
}

// Ready says that every stage has loaded the checkpoint.
type Ready struct {
	Route []peer.ID `json:"route"`
}

// A StepResult is what came of a minibatch.
type StepResult struct {
	// Loss is the mean over the targets, in nats, before the step. It is 0 if it was not finite.
	Loss float64 `json:"loss"`
	// Dropped says why no step was taken, if one was due.
	Dropped string `json:"dropped,omitempty"`
	// Rotations counts those of the route's links since the channel began.
	Rotations int `json:"rotations"`
	// Move asks the tuner to save and begin again, since a peer of the route is leaving or is suspected.
	Move bool `json:"move,omitempty"`
}

// Save asks for a checkpoint. A final one has only the adapters, and is what a version names.
type Save struct {
	Final bool `json:"final,omitempty"`
}

// Saved says that each piece is on a disk, and on a second holder's but for the stages that are Alone. Final pieces also have their sealed copies.
type Saved struct {
	Checkpoint
	Alone []int `json:"alone,omitempty"`
}
