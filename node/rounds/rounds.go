// Package rounds drives the rules of internal/train/diloco. Every peer of the ring has a Holder, which keeps its stage's
// checkpoint and lends the live replica to training sessions. An entry also has a Coordinator, which closes the rounds.
package rounds

import (
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/diloco"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

// docs/internals/pretraining.md says how these were chosen.
const defaultSteps = 10

var defaultOuter = diloco.Outer{Rate: 0.7, Momentum: 0.6}

// Approvals says who may have a stage's weights.
type Approvals interface {
	Approved(stage int, id peer.ID) bool
	// Holders lists the approved ones that are connected.
	Holders(stage int) []peer.ID
}

// Hooks are for simulations and tests.
type Hooks struct {
	// AlterChange changes what a holder commits to, if to is empty, and otherwise what it shows that peer.
	AlterChange func(round int, to peer.ID, change []float32)
	// Draw sees the weights of round 0, and may replace them.
	Draw func(values []float32)
	// Watch sees each checkpoint's weights.
	Watch func(round int, weights []float32)
	// Steps is the length of a round, at an entry. Outer is the outer step, and must be the same at a stage's holders.
	Steps int
	Outer *diloco.Outer
}

// Config is what a Holder and a Coordinator both need.
type Config struct {
	Dir       folder.Dir
	Self      folder.Membership
	Host      *p2p.Host
	Members   *roster.Roster
	Approvals Approvals
	Log       *slog.Logger
	Hooks     Hooks
}

func shapeOf(m *manifest.Manifest, stage int) diloco.Shape {
	return pretrain.ShapeOf(pretrain.PlaceOf(m, stage))
}

type order struct {
	diloco.Order
	// Training is the entry's name for it. A holder that has another revision in force obeys nothing.
	Training string        `json:"training"`
	Contacts []p2p.Contact `json:"contacts,omitempty"`
}

var orderCall = wire.Call[order, diloco.Answer]{
	Protocol: wire.ID("round"), MaxRequest: 256 << 10, MaxReply: 128 << 10,
	Timeout: 10 * time.Minute, Rate: wire.Rate{PerSecond: 500, Burst: 1000}, MaxAtOnce: 2 * p2p.MaxEntries,
}

type part struct {
	wire.Body
	Pledge *diloco.Pledge `json:"pledge,omitempty"`
}

// partCall is for changes and updates. Pieces of checkpoints have a protocol of their own, so that joiners take no turn from those.
func partCall(shape diloco.Shape, bulk bool) wire.Call[diloco.Want, part] {
	call := wire.Call[diloco.Want, part]{
		Protocol: wire.ID("change"), MaxRequest: 1 << 10, MaxReply: shape.MaxPart() + 4<<10,
		Timeout: time.Minute, Rate: wire.Rate{PerSecond: 4000, Burst: 8000}, MaxAtOnce: 32 * diloco.MaxHolders,
	}
	if bulk {
		call.Protocol, call.MaxAtOnce = wire.ID("checkpoint"), 4
	}
	return call
}
