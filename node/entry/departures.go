package entry

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/rounds"
	"github.com/gimbal/gimbal/routing"
)

// A holder that may leave hears from the other entries, and then reports that it is draining, well within this time.
const departureHold = 30 * time.Second

// departures lets holders leave one at a time, so that two cannot each count on the other to stay.
type departures struct {
	members     *roster.Roster
	lineup      *lineup
	coordinator *rounds.Coordinator

	mu      sync.Mutex
	allowed map[peer.ID]time.Time
	own     bool // this entry is asking to leave, or has been allowed to
}

func (d *departures) setOwn(leaving bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.own = leaving
}

// allow answers a peer that asks whether it may leave.
func (d *departures) allow(from peer.ID) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.own {
		return wire.Refuse(wire.Unavailable, "an entry is leaving just now; try again when it has gone")
	}
	maps.DeleteFunc(d.allowed, func(_ peer.ID, at time.Time) bool { return time.Since(at) > departureHold })
	leaver, _ := d.members.Member(from)
	s, stays := d.lineup.current(), func(id peer.ID) bool { return id != from && d.allowed[id].IsZero() }
	err := s.checkWithout(leaver.Stage, stays)
	if _, trained := d.coordinator.Last(); err == nil && (trained || s.Manifest.Untrained) && !slices.ContainsFunc(d.coordinator.Current(leaver.Stage), stays) {
		err = wire.Refuse(wire.Unavailable, "no other holder of stage %d has the training's last checkpoint yet; try again when `peernode status` on one says that it has", leaver.Stage)
	}
	if err == nil {
		d.allowed[from] = time.Now()
	}
	return err
}

// checkWithout says what would be lost if only some holders stayed, and one of a stage went.
func (s *served) checkWithout(stage int, stays func(peer.ID) bool) error {
	if !s.topology.manifest.InRing(stage) {
		return s.Seats.allowDeparture(stage, stays)
	}
	_, err := s.failover.routeAmong(stays)
	gap, _ := errors.AsType[*routing.Gap](err)
	switch {
	case gap != nil && gap.Stage == stage && !gap.Unlinked:
		return wire.Refuse(wire.Unavailable, "stage %d would be left without a holder; have the publisher run `peernode invite --stage %[1]d --operator NAME`, and leave once that peer serves", stage)
	case gap != nil && gap.Unlinked:
		return wire.Refuse(wire.Unavailable, "without this peer no verified link would lead to stage %d; try again when `peernode status` on another holder of stage %d says that it serves", gap.Stage, stage)
	case err != nil:
		return wire.Refuse(wire.Unavailable, "the other holders of stage %d cannot be checked while the ring is broken: %v", stage, err)
	}
	holders, own := s.topology.holders.snapshot(), s.Adapters.Served()
	for _, version := range s.Adapters.Pieces.Versions.Served() {
		kept := slices.ContainsFunc(holders, func(h holder) bool {
			return h.Stage == stage && stays(h.ID) && s.topology.unusable(h) == "" && slices.Contains(h.report.Versions, version.CID)
		})
		for _, v := range own {
			kept = kept || stage == 0 && v.CID == version.CID
		}
		if !kept {
			return wire.Refuse(wire.Unavailable, "no other holder of stage %d serves the version %q; try again when `peernode status` on one lists it, or have the version removed", stage, version.Name)
		}
	}
	return nil
}
