package p2p

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/x/rate"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

const (
	// An entry keeps a connection to every holder and client.
	maxConns            = 4096
	maxStreams          = 8 * maxConns
	maxConnsPerIP       = 64 // a whole office can be behind one address
	connsPerSecondPerIP = 8
	baseMemory          = 1 << 30
	basePeerMemory      = 128 << 20
)

// limitOptions sets libp2p's resource manager, whose defaults fit neither a port nor an entry's connections.
func limitOptions(width int) ([]libp2p.Option, error) {
	port := int64(4 * width * width)
	shared := rcmgr.ResourceLimits{Streams: maxStreams, StreamsInbound: maxStreams, StreamsOutbound: maxStreams, Memory: rcmgr.LimitVal64(baseMemory + 4*port)}
	system := shared
	system.Conns, system.ConnsInbound, system.ConnsOutbound, system.FD = maxConns, maxConns, maxConns, maxConns
	onePeer := rcmgr.ResourceLimits{Memory: rcmgr.LimitVal64(basePeerMemory + 2*port)}
	limits := rcmgr.PartialLimitConfig{
		System: system, ProtocolDefault: shared, ServiceDefault: shared,
		Transient:   rcmgr.ResourceLimits{Conns: 512, ConnsInbound: 256, ConnsOutbound: 256, FD: 512, Streams: 2048, StreamsInbound: 1024, StreamsOutbound: 1024},
		PeerDefault: onePeer, ProtocolPeerDefault: onePeer, Stream: onePeer,
	}
	defaults := rcmgr.DefaultLimits
	libp2p.SetDefaultServiceLimits(&defaults)
	resources, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits.Build(defaults.Scale(4*baseMemory, maxConns))),
		rcmgr.WithMetricsDisabled(), rcmgr.WithConnRateLimiters(connRates()),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: maxConnsPerIP}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: maxConnsPerIP}}))
	if err != nil {
		return nil, err
	}
	// With no watermarks it only keeps the tags, for Host.trim.
	tags, err := connmgr.NewConnManager(0, 0)
	if err != nil {
		return nil, errors.Join(err, resources.Close())
	}
	return []libp2p.Option{libp2p.ResourceManager(resources), libp2p.ConnectionManager(tags)}, nil
}

// connRates replaces libp2p's one connection in five seconds from an address, which everyone behind a relay would share.
func connRates() *rate.Limiter {
	limit := rate.Limit{RPS: connsPerSecondPerIP, Burst: 2 * maxConnsPerIP}
	return &rate.Limiter{
		NetworkPrefixLimits: []rate.PrefixLimit{{Prefix: netip.MustParsePrefix("127.0.0.0/8")}, {Prefix: netip.MustParsePrefix("::1/128")}},
		SubnetRateLimiter: rate.SubnetLimiter{
			IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: limit}},
			IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: limit}},
			GracePeriod:      time.Minute,
		},
	}
}

// loopbackOnly keeps a host from dialling, or looking up, any address that a peer tells it about beyond this machine.
type loopbackOnly struct{}

var errNoLookups = errors.New("a peer that listens only on loopback looks up no names")

func (loopbackOnly) InterceptAddrDial(_ peer.ID, addr ma.Multiaddr) bool {
	return manet.IsIPLoopback(addr)
}
func (loopbackOnly) InterceptPeerDial(peer.ID) bool              { return true }
func (loopbackOnly) InterceptAccept(network.ConnMultiaddrs) bool { return true }
func (loopbackOnly) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return true
}
func (loopbackOnly) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }

func (loopbackOnly) ResolveDNSAddr(context.Context, peer.ID, ma.Multiaddr, int, int) ([]ma.Multiaddr, error) {
	return nil, errNoLookups
}

func (loopbackOnly) ResolveDNSComponent(context.Context, ma.Multiaddr, int) ([]ma.Multiaddr, error) {
	return nil, errNoLookups
}
