package node

import (
	"time"

	"github.com/libp2p/go-libp2p"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/node/rounds"
	"github.com/gimbal/gimbal/node/seat"
)

// Hooks adapt a peer for simulations and tests. A zero field changes nothing, and no flag of peernode sets one.
type Hooks struct {
	// Transports replace TCP and QUIC. The peer then uses no mDNS, port mapping, AutoNAT or relay.
	Transports []libp2p.Option
	// RecordLife is how long a DHT record lasts.
	RecordLife time.Duration
	// StatusPeriod is how often the peer looks for a change in its status, and for a request to leave.
	StatusPeriod time.Duration
	// Linger is how long a replaced revision stays loaded after its last use.
	Linger time.Duration
	// Absence is how long a holder must have been away before a minority of its stage can drop it.
	Absence time.Duration
	// Forge has an entry lie about who is approved.
	Forge approvals.Forger
	// WrapForward surrounds a holder's work on each frame of a session.
	WrapForward holder.Wrapper
	// WrapProduct surrounds the work of a seat's holder on each product.
	WrapProduct seat.Wrapper
	// WrapTraining surrounds a stage's work on each batch of training.
	WrapTraining train.Wrapper
	// Rounds reaches into the averaging of pretraining.
	Rounds rounds.Hooks
	// SkipRefresh plants a bug: a seat's holder goes from epoch to epoch with its share unchanged.
	SkipRefresh bool
	// ManualAudits makes an entry audit only when its Audit method is called.
	ManualAudits bool
	// IdleWait is how long an entry must have had no client before its drafter learns.
	IdleWait time.Duration
	// GPU names the llama.cpp device to use as the GPU, which may be the CPU.
	GPU string
	// Roots replace AMD's and Intel's root certificates.
	Roots *attest.Roots
	// Machine replaces the confidential VM in which the peer runs.
	Machine attest.Machine
}
