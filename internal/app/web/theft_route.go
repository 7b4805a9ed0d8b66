package web

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/stitch"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
)

const routePoll = 100 * time.Millisecond

var (
	errRingBroken = errors.New("the ring is broken, so there is no whole model to steal; start the stopped peers")
	errPeerLost   = errors.New("a peer stopped")
)

// chooseRoute takes one of the demo's own running peers.
func (t *theft) chooseRoute() error {
	peers := t.swarm.Peers()
	find := func(id peer.ID) int {
		return slices.IndexFunc(peers, func(p *swarm.Peer) bool { return p.ID == id.String() })
	}
	for _, p := range peers {
		entry := p.Entry()
		if entry == nil || t.lacksStage(peers) {
			continue
		}
		route, err := entry.RouteAmong(func(id peer.ID) bool { return find(id) >= 0 })
		if err != nil {
			continue
		}
		t.route, t.robbed = nil, nil
		for _, hop := range route {
			holder := peers[find(hop.Peer)]
			t.robbed = append(t.robbed, holder)
			t.route = append(t.route, stitch.Victim{Dir: folder.Dir(t.swarm.Dir(holder.Name)), Link: hop.Link, Hurry: func() { hurry(holder) }})
		}
		return nil
	}
	return errRingBroken
}

// lacksStage also finds an empty seat, which is on no route.
func (t *theft) lacksStage(running []*swarm.Peer) bool {
	for stage := range t.swarm.Manifest.StagesAndSeats() {
		if !slices.ContainsFunc(running, func(p *swarm.Peer) bool { return p.Stage == stage }) {
			return true
		}
	}
	return false
}

// persist begins again on another route whenever it loses a peer, whose links would never rotate.
func (t *theft) persist(ctx context.Context) error {
	for {
		attempt, cancel := context.WithCancelCause(ctx)
		go func(robbed []*swarm.Peer) {
			for backoff.Sleep(attempt, routePoll, nil) {
				running := t.swarm.Peers()
				if t.lacksStage(running) || slices.ContainsFunc(robbed, func(p *swarm.Peer) bool { return !slices.Contains(running, p) }) {
					cancel(errPeerLost)
				}
			}
		}(t.robbed)
		err := t.run(attempt)
		if cancel(nil); err == nil || !errors.Is(context.Cause(attempt), errPeerLost) {
			return err
		}
		if err := t.chooseRoute(); err != nil {
			return err
		}
		t.send(theftEvent{Again: true})
	}
}
