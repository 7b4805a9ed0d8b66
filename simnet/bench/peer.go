package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/cli"
	"github.com/gimbal/gimbal/node"
)

const throughFlag = "through"

// PeerCommand is peernode, for the benchmark to run its peers with. Its serve has one more flag, which leaves a peer
// a single transport that dials everything through a delayProxy. So no connection between two peers can avoid the delay.
func PeerCommand() *cobra.Command {
	var hooks node.Hooks
	root := cli.NewCommandWithHooks(&hooks)
	serve, _, _ := root.Find([]string{"serve"}) // peernode has it.
	port, run := serve.Flags().Uint16(throughFlag, 0, "the `PORT` of the benchmark's proxy"), serve.RunE
	serve.RunE = func(cmd *cobra.Command, args []string) error {
		if *port != 0 {
			dialer := tcp.WithDialerForAddr(func(ma.Multiaddr) (tcp.ContextDialer, error) { return proxyDialer(*port), nil })
			hooks.Transports = []libp2p.Option{libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport(), dialer)}
		}
		return run(cmd, args)
	}
	return root
}

// A proxyDialer is the port of a delayProxy that lets connections name their targets.
type proxyDialer uint16

func (d proxyDialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil || address != loopback(target.Port()) {
		return nil, errors.New("the benchmark's peers dial only 127.0.0.1")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", loopback(uint16(d)))
	if err != nil {
		return nil, err
	}
	if err := binary.Write(conn, binary.BigEndian, target.Port()); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
