// Package p2p sets up the libp2p host: transports, limits, reachability, and finding peers again.
package p2p

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Config describes a host. Only Key and Book are required.
type Config struct {
	Key  crypto.PrivKey
	Book *Book
	// Listen is empty for a client, which only dials.
	Listen []ma.Multiaddr
	// Announce adds addresses that this machine cannot see for itself, such as a forwarded port.
	Announce []ma.Multiaddr
	// Width is the model's, and sizes the largest message: a port.
	Width int
	// Transports, unless nil, replace TCP and QUIC, for simulations and tests. The host then uses no mDNS, port mapping, AutoNAT or relay.
	Transports []libp2p.Option
}

// A Host is a libp2p host that knows how to find its model's peers.
type Host struct {
	host.Host
	Book *Book

	// reachOut is false on loopback, in simulations and for clients.
	reachOut bool

	services undo.Stack
	tasks    tasks
	searches retries
	punches  retries
	puncher  *holepunch.Service
	punched  sync.Map // of network.Conn
	lastUsed sync.Map // from peer.ID to time.Time, until it is idle

	mu       sync.Mutex
	find     func(context.Context, peer.ID) ([]ma.Multiaddr, error)
	isMember func(peer.ID) bool
}

// New starts a host. If it listens only on loopback, it sends nothing anywhere else.
func New(c Config) (_ *Host, err error) {
	if c.Transports == nil {
		if c.Listen, err = choosePorts(c.Listen, c.Book); err != nil {
			return nil, err
		}
	}
	h := &Host{Book: c.Book}
	options, err := limitOptions(c.Width)
	if err != nil {
		return nil, err
	}
	options = append(options, libp2p.Identity(c.Key), libp2p.UserAgent("gimbal"), libp2p.DisableMetrics(),
		libp2p.SwarmOpts(swarm.WithDialRanker(tcpFirst), swarm.WithDialTimeout(dialTimeout)),
		// After an outage, these would take UDP and IPv6 for blocked, and let only one dial in a hundred through.
		libp2p.UDPBlackHoleSuccessCounter(nil), libp2p.IPv6BlackHoleSuccessCounter(nil),
		libp2p.AddrsFactory(func(addrs []ma.Multiaddr) []ma.Multiaddr { return slices.Concat(addrs, c.Announce) }))
	switch {
	case c.Transports != nil && len(c.Listen) == 0:
		options = append(options, libp2p.ChainOptions(c.Transports...), libp2p.NoListenAddrs, libp2p.DisableRelay())
	case c.Transports != nil:
		options = append(options, libp2p.ChainOptions(c.Transports...), libp2p.ListenAddrs(c.Listen...), libp2p.DisableRelay())
	case len(c.Listen) == 0:
		options = append(options, transports(), libp2p.NoListenAddrs, libp2p.EnableRelay())
	case AllLoopback(c.Listen):
		options = append(options, transports(tcp.DisableReuseport()), libp2p.ListenAddrs(c.Listen...), libp2p.DisableRelay(),
			libp2p.ConnectionGater(loopbackOnly{}), libp2p.MultiaddrResolver(loopbackOnly{}))
	default:
		h.reachOut = true
		options = append(options, transports(), libp2p.ListenAddrs(c.Listen...), h.reachabilityOptions())
	}
	inner, err := libp2p.New(options...)
	if err != nil {
		return nil, fmt.Errorf("starting the network: %w", err)
	}
	wire.RefuseOtherVersions(inner)
	h.mu.Lock()
	h.Host = inner
	h.mu.Unlock()
	c.Book.setInUse(h.IsConnected)
	h.Network().Notify(&network.NotifyBundle{ConnectedF: func(n network.Network, conn network.Conn) {
		h.searches.found(conn.RemotePeer(), len(n.Peers()) == 1)
		h.punches.found(conn.RemotePeer(), false)
	}})
	for _, addr := range h.Network().ListenAddresses() {
		if transport, port := portOf(addr); port != nil {
			c.Book.setPort(transport, port.Value())
		}
	}
	h.every(trimPeriod, func() { h.trim(time.Now()) })
	return h, nil
}

func transports(tcpOptions ...any) libp2p.Option {
	return libp2p.ChainOptions(libp2p.Transport(tcp.NewTCPTransport, tcpOptions...), libp2p.Transport(quic.NewTransport))
}

// Contact is this host and its addresses.
func (h *Host) Contact() Contact { return NewContact(h.ID(), h.Addrs()) }

// ContactOf is a peer and the addresses known for it.
func (h *Host) ContactOf(id peer.ID) Contact { return NewContact(id, h.Peerstore().Addrs(id)) }

// Learn keeps a peer's addresses for a while.
func (h *Host) Learn(contact Contact) {
	if contact.ID != h.ID() {
		h.Peerstore().AddAddrs(contact.ID, contact.Multiaddrs(), peerstore.RecentlyConnectedAddrTTL)
	}
}

// Remember puts a peer's present addresses in the book.
func (h *Host) Remember(id peer.ID) { h.Book.put(&h.Book.file.Met, h.ContactOf(id)) }

// IsConnected reports whether there is a connection to the peer.
func (h *Host) IsConnected(id peer.ID) bool {
	return h.Network().Connectedness(id) != network.NotConnected
}

// Close stops the host, waits for its stream handlers and for what Go started, and saves its book.
func (h *Host) Close() error {
	h.tasks.ready().stop()
	_, _ = h.services.Unwind(), h.Host.Close() // They complain of connections that the other end closed first.
	h.tasks.wait()
	return h.Book.Save()
}
