package p2p

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/host/autorelay"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/net/wire"
)

// A relay serves members only. It limits how many circuits it carries, and cuts none for its age or its bytes:
// libp2p's default cut-off is a few dozen tokens, and it keeps the DHT and gossip off any circuit that has one.
const (
	maxReservations = 256
	maxCircuits     = 64 // for each peer
	relayBuffer     = 16 << 10

	tendPeriod = 2 * time.Second
)

// A Reach says how other peers can dial a host.
type Reach string

// The reaches.
const (
	// Public is an address that other peers have dialled back to confirm, by AutoNAT.
	Public Reach = "public"
	// Relayed is through members' relays, and directly where a hole can be punched.
	Relayed Reach = "relayed"
	// Unconfirmed is only at the host's own addresses, if at all: no member with a public address has been met.
	Unconfirmed Reach = "unconfirmed"
	// Loopback is only from this machine.
	Loopback Reach = "loopback"
)

func (h *Host) reachabilityOptions() libp2p.Option {
	return libp2p.ChainOptions(
		libp2p.NATManager(newPortMapper), libp2p.EnableAutoNATv2(), libp2p.EnableHolePunching(h.keepPuncher),
		// AutoNAT needs minutes in a small network. So a host takes relays at once, and stops advertising them when an address is confirmed.
		libp2p.ForceReachabilityPrivate(),
		// AutoRelay's defaults wait minutes for a choice of relays that a small network never has.
		libp2p.EnableAutoRelayWithPeerSource(h.relayCandidates, autorelay.WithBootDelay(0), autorelay.WithMinCandidates(1),
			autorelay.WithMinInterval(2*time.Second), autorelay.WithBackoff(10*time.Second)))
}

// Reach says how other peers can dial this host now.
func (h *Host) Reach() Reach {
	var confirmed []ma.Multiaddr
	if inner, ok := h.Host.(interface {
		ConfirmedAddrs() (reachable, unreachable, unknown []ma.Multiaddr)
	}); ok {
		confirmed, _, _ = inner.ConfirmedAddrs()
	}
	switch addrs := h.Addrs(); {
	case len(confirmed) > 0:
		return Public
	case slices.ContainsFunc(addrs, IsRelayed):
		return Relayed
	case AllLoopback(addrs):
		return Loopback
	}
	return Unconfirmed
}

// ReachOut makes the host a relay for members, and has it look for its model's peers on the LAN.
// It does nothing on loopback. An error is no reason to stop: many networks have no multicast.
func (h *Host) ReachOut(model cid.Cid, isMember func(peer.ID) bool) error {
	if !h.reachOut {
		return nil
	}
	h.Network().Notify(&network.NotifyBundle{ConnectedF: h.notePunch, DisconnectedF: func(_ network.Network, conn network.Conn) { h.punched.Delete(conn) }})
	h.mu.Lock()
	h.isMember = isMember
	h.mu.Unlock()
	if err := h.startRelay(isMember); err != nil {
		return err
	}
	lan := newLAN(h, model)
	h.services.Push(lan.close)
	err := lan.follow()
	h.every(tendPeriod, func() {
		_ = lan.follow() // It is tried again when the addresses next change.
		h.punchAgain(isMember)
		h.leaveRelays()
	})
	return err
}

func (h *Host) startRelay(isMember func(peer.ID) bool) error {
	resources := relay.DefaultResources()
	resources.Limit, resources.BufferSize = nil, relayBuffer
	resources.MaxReservations, resources.MaxCircuits, resources.MaxReservationsPerIP = maxReservations, maxCircuits, maxConnsPerIP
	relaying, err := relay.New(h.Host, relay.WithResources(resources), relay.WithACL(membersOnly(isMember)))
	if err != nil {
		return fmt.Errorf("starting the relay: %w", err)
	}
	h.services.Push(relaying.Close)
	return nil
}

// relayCandidates offers the members that we reached unaided at a public address.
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
		_, punched := h.punched.Load(conn)
		unaided := conn.Stat().Direction == network.DirOutbound && !punched && !IsRelayed(addr)
		if len(candidates) < most && unaided && manet.IsPublicAddr(addr) && isMember(conn.RemotePeer()) {
			candidates <- peer.AddrInfo{ID: conn.RemotePeer(), Addrs: []ma.Multiaddr{addr}}
		}
	}
	return candidates
}

// leaveRelays closes each relayed connection that has a direct one beside it, once its channels have moved there.
func (h *Host) leaveRelays() {
	direct := func(conn network.Conn) bool {
		return !wire.IsRelayed(conn) && time.Since(conn.Stat().Opened) > tendPeriod
	}
	for _, conn := range h.Network().Conns() {
		if wire.IsRelayed(conn) && slices.ContainsFunc(h.Network().ConnsToPeer(conn.RemotePeer()), direct) && !inUse(conn) {
			_ = conn.Close()
		}
	}
}

// membersOnly lets anyone reach a member, since joiners and clients must reach an entry before they are known.
type membersOnly func(peer.ID) bool

func (isMember membersOnly) AllowReserve(id peer.ID, _ ma.Multiaddr) bool { return isMember(id) }
func (membersOnly) AllowConnect(peer.ID, ma.Multiaddr, peer.ID) bool      { return true }
