package p2p

import (
	"context"
	"fmt"
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

const maxLANDials = 32

// lan finds a model's peers by mDNS. libp2p's service announces the addresses that it started with, so each change needs a new one.
type lan struct {
	host    *Host
	name    string
	dialing chan struct{}

	own     []ma.Multiaddr // the machine's addresses
	service mdns.Service
}

func newLAN(h *Host, model cid.Cid) *lan {
	name := model.String()
	return &lan{host: h, name: "_gimbal-" + name[len(name)-8:] + "._udp", dialing: make(chan struct{}, maxLANDials)}
}

// follow acts on a change in the machine's addresses.
func (l *lan) follow() error {
	own, err := manet.InterfaceMultiaddrs()
	if err != nil || slices.EqualFunc(own, l.own, ma.Multiaddr.Equal) {
		return err
	}
	// A TCP connection from an address that has gone is dead, and would take half a minute to seem so.
	for _, conn := range l.host.Network().Conns() {
		if from := conn.LocalMultiaddr(); len(from) > 0 && ma.Contains(l.own, from[:1]) && !ma.Contains(own, from[:1]) {
			_ = conn.Close()
		}
	}
	l.own = own
	_ = l.close()
	l.service = mdns.NewMdnsService(announced{l.host.Host, own}, l.name, l)
	if err := l.service.Start(); err != nil {
		return fmt.Errorf("looking for peers on the LAN: %w", err)
	}
	return nil
}

func (l *lan) close() error {
	if l.service == nil {
		return nil
	}
	return l.service.Close()
}

// HandlePeerFound connects to a peer on the LAN. Whoever wants it finds the connection there.
func (l *lan) HandlePeerFound(found peer.AddrInfo) {
	l.host.Learn(NewContact(found.ID, found.Addrs))
	select {
	case l.dialing <- struct{}{}:
		defer func() { <-l.dialing }()
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	_ = l.host.dialKnown(ctx, found.ID) // It may be gone already.
}

// announced is a host as mDNS sees it: with the machine's present addresses, where the real one's are up to a minute old.
type announced struct {
	host.Host
	own []ma.Multiaddr
}

func (a announced) Network() network.Network { return announcedNetwork{a.Host.Network(), a.own} }

type announcedNetwork struct {
	network.Network
	own []ma.Multiaddr
}

func (n announcedNetwork) InterfaceListenAddresses() ([]ma.Multiaddr, error) {
	return manet.ResolveUnspecifiedAddresses(n.ListenAddresses(), n.own)
}
