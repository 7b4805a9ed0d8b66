package p2p

import (
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// DefaultListen is where a holder listens unless told: on every interface, or only on loopback if every address that it
// was given is there. A founding entry takes its port from the address that the publisher gave it.
func DefaultListen(self peer.ID, book *Book) []ma.Multiaddr {
	port := "0"
	if own := book.Given(self); len(own) > 0 {
		if _, last := portOf(own[0]); last != nil {
			port = last.Value()
		}
	}
	var given []ma.Multiaddr
	for _, id := range book.Peers() {
		given = append(given, book.Given(id)...)
	}
	hosts := []string{"/ip4/0.0.0.0", "/ip6/::"}
	if AllLoopback(given) {
		hosts = []string{given[0][:1].String()}
	}
	var addrs []ma.Multiaddr
	for _, host := range hosts {
		tcp := ma.StringCast(host + "/tcp/" + port)
		if host == "/ip6/::" && probe(ma.StringCast(host+"/tcp/0")) != nil {
			continue // This machine has no IPv6.
		}
		addrs = append(addrs, tcp, ma.StringCast(host+"/udp/"+port+"/quic-v1"))
	}
	return addrs
}

// portOf returns the address's TCP or UDP component, and a name for its family and transport.
func portOf(addr ma.Multiaddr) (transport string, port *ma.Component) {
	if len(addr) < 2 || addr[1].Code() != ma.P_TCP && addr[1].Code() != ma.P_UDP {
		return "", nil
	}
	return addr[0].Protocol().Name + "/" + addr[1].Protocol().Name, &addr[1]
}

// choosePorts puts last time's port, if it is free, in the place of port 0. It refuses a port that is taken,
// which libp2p would otherwise share in silence with another peernode.
func choosePorts(listen []ma.Multiaddr, book *Book) ([]ma.Multiaddr, error) {
	chosen := slices.Clone(listen)
	for i, addr := range listen {
		transport, port := portOf(addr)
		if port == nil {
			return nil, fmt.Errorf("cannot listen on %s; give --listen a TCP address, or a UDP one that ends in /quic-v1", addr)
		}
		if err := probe(addr); err != nil {
			return nil, fmt.Errorf("cannot listen on %s (%w); stop what is using it, or choose another --listen", addr, err)
		}
		if remembered, err := ma.NewComponent(port.Protocol().Name, book.port(transport)); err == nil && port.Value() == "0" {
			again := slices.Clone(addr)
			if again[1] = *remembered; probe(again) == nil {
				chosen[i] = again
			}
		}
	}
	return chosen, nil
}

func probe(addr ma.Multiaddr) error {
	network, hostPort, err := manet.DialArgs(addr[:2])
	if err != nil {
		return err
	}
	var socket io.Closer
	if addr[1].Code() == ma.P_TCP {
		socket, err = net.Listen(network, hostPort)
	} else {
		socket, err = net.ListenPacket(network, hostPort)
	}
	if err != nil {
		return err
	}
	return socket.Close()
}

// OnAnyPort returns the same interfaces and transports with port 0, for another peer of the same process.
func OnAnyPort(listen []ma.Multiaddr) (texts []string) {
	for _, addr := range listen {
		if _, port := portOf(addr); port != nil {
			addr = slices.Concat(addr[:1], ma.StringCast("/"+port.Protocol().Name+"/0"), addr[2:])
		}
		if !slices.Contains(texts, addr.String()) {
			texts = append(texts, addr.String())
		}
	}
	return texts
}
