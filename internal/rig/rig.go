// Package rig lets simulations and tests reach into a node. It travels in the context given to node.Start,
// so that none of it is part of the public interface, and no flag of peernode can set it.
package rig

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/node/audit"
)

// A Rig changes a node. Each zero field leaves its part as it is in production.
type Rig struct {
	// Network replaces the transports. The node then uses no mDNS, port mapping, AutoNAT or relay.
	Network []libp2p.Option
	// RecordLife is how long a DHT record lasts.
	RecordLife time.Duration
	// StatusPeriod is the time between writes of the status file, which a hundred nodes cannot all afford twice a second.
	StatusPeriod time.Duration
	// Patience is how long a holder waits before it replaces a frozen link.
	Patience time.Duration
	// Layers wraps a holder's work on one frame of a session: run turns x, in the stage's basis, into its output.
	Layers func(session [16]byte, position int, x []float32, run func() error) error
	// Lesson wraps a stage's work on one batch of training, forwards or back: run changes the rows of x in place.
	Lesson func(back bool, lengths []int, x []float32, run func() error) error
	// Opened hears of each session that a holder takes, and to which peer its frames go.
	Opened func(session [16]byte, next peer.ID)
	// GPU names the device of llama.cpp that is taken for the GPU, even if it is the CPU.
	GPU string
	// Roots replace AMD's and Intel's, and Machine the confidential VM in which the node runs.
	Roots   *attest.Roots
	Machine attest.Machine
	// Auditor takes over an entry's audits: it is given a function that runs one, and none run by themselves.
	Auditor func(once func(context.Context) (audit.Finding, error))
}

type key struct{}

// With attaches a rig to a context.
func With(ctx context.Context, r Rig) context.Context { return context.WithValue(ctx, key{}, r) }

// From returns the context's rig, or the zero one.
func From(ctx context.Context) Rig {
	r, _ := ctx.Value(key{}).(Rig)
	return r
}
