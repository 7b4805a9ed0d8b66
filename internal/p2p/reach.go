package p2p

import (
	"context"
	"fmt"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	"github.com/libp2p/go-libp2p/p2p/host/autorelay"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// A relay serves members only. It limits how many circuits it carries, and cuts none for its age or its bytes:
// libp2p's default cut-off is a few dozen tokens, and it keeps the DHT and gossip off any circuit that has one.
const (
	maxReservations = 256
	maxCircuits     = 64 // for each peer
	relayBuffer     = 16 << 10
)

func (h *Host) reachabilityOptions() libp2p.Option {
	return libp2p.ChainOptions(
		libp2p.NATPortMap(), libp2p.EnableNATService(), libp2p.EnableAutoNATv2(), libp2p.EnableHolePunching(),
		// AutoRelay's defaults wait minutes for a choice of relays that a small network never has.
		libp2p.EnableAutoRelayWithPeerSource(h.relayCandidates, autorelay.WithBootDelay(0), autorelay.WithMinCandidates(1),
			autorelay.WithMinInterval(2*time.Second), autorelay.WithBackoff(10*time.Second)))
}

// ReachOut makes the host a relay for members, and has it look for its model's peers on the LAN.
// It does nothing on loopback. An error is no reason to stop: many networks have no multicast.
func (h *Host) ReachOut(model cid.Cid, isMember func(peer.ID) bool) error {
	if !h.reachOut {
		return nil
	}
	h.mu.Lock()
	h.isMember = isMember
	h.mu.Unlock()
	resources := relay.DefaultResources()
	resources.Limit, resources.BufferSize = nil, relayBuffer
	resources.MaxReservations, resources.MaxCircuits, resources.MaxReservationsPerIP = maxReservations, maxCircuits, maxConnsPerIP
	relaying, err := relay.New(h.Host, relay.WithResources(resources), relay.WithACL(membersOnly(isMember)))
	if err != nil {
		return fmt.Errorf("starting the relay: %w", err)
	}
	name := model.String()
	lan := mdns.NewMdnsService(h.Host, "_gimbal-"+name[len(name)-8:]+"._udp", lanPeers{h, make(chan struct{}, 8)})
	h.mu.Lock()
	h.services = append(h.services, relaying, lan)
	h.mu.Unlock()
	if err := lan.Start(); err != nil {
		return fmt.Errorf("looking for peers on the LAN: %w", err)
	}
	return nil
}

// relayCandidates offers the members that we reached directly at a public address.
func (h *Host) relayCandidates(_ context.Context, most int) <-chan peer.AddrInfo {
	candidates := make(chan peer.AddrInfo, most)
	defer close(candidates)
	h.mu.Lock()
	isMember := h.isMember
	h.mu.Unlock()
	if isMember == nil {
		return candidates
	}
	for _, conn := range h.Network().Conns() {
		addr := conn.RemoteMultiaddr()
		if len(candidates) < most && conn.Stat().Direction == network.DirOutbound && manet.IsPublicAddr(addr) && !IsRelayed(addr) && isMember(conn.RemotePeer()) {
			candidates <- peer.AddrInfo{ID: conn.RemotePeer(), Addrs: []ma.Multiaddr{addr}}
		}
	}
	return candidates
}

// membersOnly lets anyone reach a member, since joiners and clients must reach an entry before they are known.
type membersOnly func(peer.ID) bool

func (isMember membersOnly) AllowReserve(id peer.ID, _ ma.Multiaddr) bool { return isMember(id) }
func (membersOnly) AllowConnect(peer.ID, ma.Multiaddr, peer.ID) bool      { return true }

type lanPeers struct {
	host    *Host
	dialing chan struct{}
}

func (l lanPeers) HandlePeerFound(found peer.AddrInfo) {
	select {
	case l.dialing <- struct{}{}:
		defer func() { <-l.dialing }()
	default:
		return
	}
	l.host.Learn(NewContact(found.ID, found.Addrs))
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	_ = l.host.dialKnown(ctx, found.ID) // It may be gone already.
}
