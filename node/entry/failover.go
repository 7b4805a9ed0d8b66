package entry

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

var limits = session.Limits{InFlight: links.MaxInFlight, DecodeTokens: stage.DecodeTokens, Idle: control.SessionIdle}

// failover is the session.Host of every session, and words their errors for clients.
type failover struct {
	router   *session.Router
	canaries *canaries
	disk     *disk
	adapters *adapters.Loader
	log      *slog.Logger
	count    *atomic.Int64
}

// Room implements session.Host.
func (*failover) Room(err error) session.Room { return roomOf(err) }

func roomOf(err error) session.Room {
	switch wire.CodeOf(err) {
	case wire.Busy:
		return session.Full
	case wire.Invalid:
		return session.TooSmall
	}
	return session.Unrelated
}

// HurryCanaries implements session.Host.
func (f *failover) HurryCanaries() bool { return f.canaries.hurry() }

// Halted implements session.Host.
func (f *failover) Halted() error { return f.disk.check() }

// Failover implements session.Host.
func (f *failover) Failover(fault *session.Fault) {
	f.log.Info("a route failed; trying another", "cause", fault)
	f.count.Add(1)
}

// refusal gives a code and a remedy to the error with which a session stopped.
func (f *failover) refusal(need session.Need, err error) error {
	if _, ok := errors.AsType[*session.TooManyFaults](err); ok {
		return wire.Refuse(wire.Unavailable, "%v; `peernode status` on the entry shows the holders", err)
	}
	noRoute, ok := errors.AsType[*session.NoRoute](err)
	switch {
	case !ok:
		return err
	case noRoute.UnmetAt < 0:
		if gap := gapOf(noRoute.Cause); gap != nil {
			return wire.Refuse(wire.Unavailable, "%s%s; try again later, and if it lasts, tell the publisher (for them: %s)", gap.Cause(), f.canaries.lastFailure(gap), gap.Remedy(f.adapters.Pieces.Self.Manifest.Untrained))
		}
		return wire.Refuse(wire.Unavailable, "%v", f.canaries.annotate(noRoute.Cause))
	case need.Trains:
		return wire.Refuse(wire.Unavailable, "no linked holder of stage %d can train: that needs --device cpu", noRoute.UnmetAt)
	}
	_, own := f.adapters.Check(need.Version)
	return cmp.Or(own, f.adapters.RefuseMissing(noRoute.UnmetAt))
}

func (f *failover) checkVersion(id cid.Cid) error {
	if v, err := f.adapters.Check(id); v.Weights != f.adapters.Weights {
		return err
	}
	need := session.Need{Version: id}
	if _, err := f.router.Fastest(need, nil); err != nil {
		return f.refusal(need, f.router.Explain(need, err))
	}
	_, err := f.adapters.Check(id)
	return err
}

func (f *failover) routeAmong(allowed func(peer.ID) bool) (routing.Route, error) {
	route, err := f.router.Fastest(session.Need{}, func(h *routing.Holder) bool { return allowed(h.ID) })
	return route, f.canaries.annotate(err)
}
