package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
)

// Transport dials everything through a port that Listen(0) returned.
func Transport(port uint16) libp2p.Option {
	through := tcp.WithDialerForAddr(func(ma.Multiaddr) (tcp.ContextDialer, error) { return dialer(port), nil })
	return libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport(), through)
}

// A dialer is the port of a Proxy that lets connections name their targets.
type dialer uint16

func (d dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil || address != Loopback(target.Port()) {
		return nil, errors.New("peers behind the proxy dial only 127.0.0.1")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", Loopback(uint16(d)))
	if err != nil {
		return nil, err
	}
	if err := binary.Write(conn, binary.BigEndian, target.Port()); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
