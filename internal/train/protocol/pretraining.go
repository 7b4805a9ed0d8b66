package protocol

import (
	"encoding/json"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

// PretrainingLine returns the protocol between the publisher, as trainer, and an entry. The trainer keeps a few tasks at every entry,
// and has one of them lead the rounds. If the leader's channel fails, it resumes from the last round.
func PretrainingLine() wire.Line {
	return wire.Line{
		Protocol: wire.ID("pretrain"), MaxPacket: 2 << 20, MaxQueue: 16 << 20,
		Opens: wire.Rate{PerSecond: 5, Burst: 20}, Packets: wire.Rate{PerSecond: 2000, Burst: 2000},
	}
}

// The packets of pretraining.
const (
	KindStart   = wire.FirstKind + iota // trainer: Start, first of all
	KindStarted                         // entry: Round, the last that was closed
	KindTask                            // trainer: pretrain.Task
	KindReport                          // entry: pretrain.Report, for each task, in any order
	KindDue                             // leader: the number of a round that has enough tasks
	KindClose                           // trainer: Close
	KindClosed                          // leader: Round, which the trainer passes on to the other entries
	KindGiveUp                          // trainer: an empty object. The entry ends its tasks, and reports them as late.
)

// A Role is what an entry does for a trainer.
type Role string

// The roles.
const (
	// Look only asks for the last round that the entry knows.
	Look Role = "look"
	// Lead puts every replica back on the last round, and closes the next ones.
	Lead Role = "lead"
	// Follow only runs tasks.
	Follow Role = "follow"
)

// Start opens a trainer's channel.
type Start struct {
	Role Role `json:"role"`
}

// Close asks for the round to be averaged and saved.
type Close struct {
	Work     []Work          `json:"work"`
	Progress json.RawMessage `json:"progress"`
}

// Work is one holder's tokens in a round.
type Work struct {
	Holder peer.ID `json:"holder"`
	Tokens int     `json:"tokens"`
	// Rejected says why they are not paid, in a round that is closed.
	Rejected string `json:"rejected,omitempty"`
}

// A Round is one that is closed.
type Round struct {
	Number   int             `json:"number"`
	Progress json.RawMessage `json:"progress,omitempty"`
	Crew     pretrain.Crew   `json:"crew,omitempty"`
	Work     []Work          `json:"work,omitempty"`
	// Bytes counts the changes that were moved.
	Bytes int64 `json:"bytes,omitempty"`
	// Findings tell of the holders and links that have been isolated since the round before.
	Findings []string `json:"findings,omitempty"`
}
