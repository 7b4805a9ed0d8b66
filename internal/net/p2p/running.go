package p2p

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// A machine that is off answers nothing, and a peer that has moved from it must not wait long.
const runningTimeout = time.Second

// FindRunning returns the address, among some, at which a process proves that it has a peer's key, or else nil. It dials
// with a key of its own, and only on loopback if listen is only there.
func FindRunning(ctx context.Context, id peer.ID, addrs, listen []ma.Multiaddr) ma.Multiaddr {
	// A closed TCP port says so at once, where QUIC only stays silent.
	if tcp := ma.FilterAddrs(addrs, func(addr ma.Multiaddr) bool { return has(addr, ma.P_TCP) }); len(tcp) > 0 {
		addrs = tcp
	}
	if len(addrs) == 0 {
		return nil
	}
	options := []libp2p.Option{transports(), libp2p.NoListenAddrs, libp2p.EnableRelay(), libp2p.DisableMetrics()}
	if AllLoopback(listen) {
		options = append(options, libp2p.ConnectionGater(loopbackOnly{}), libp2p.MultiaddrResolver(loopbackOnly{}))
	}
	h, err := libp2p.New(options...)
	if err != nil {
		return nil
	}
	defer func() { _ = h.Close() }()
	ctx, cancel := context.WithTimeout(ctx, runningTimeout)
	defer cancel()
	h.Peerstore().AddAddrs(id, addrs, time.Minute)
	conn, err := h.Network().DialPeer(network.WithAllowLimitedConn(ctx, "a relayed peer is running too"), id)
	if err != nil {
		return nil
	}
	return conn.RemoteMultiaddr()
}
