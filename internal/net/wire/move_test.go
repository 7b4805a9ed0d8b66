package wire

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
)

// relayedPair connects two hosts only through a third.
func relayedPair(t *testing.T) (opener, acceptor, middle host.Host) {
	var hosts [3]host.Host
	for i := range hosts {
		h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.Transport(tcp.NewTCPTransport), libp2p.DisableMetrics())
		must(t, err)
		t.Cleanup(func() { _ = h.Close() })
		hosts[i] = h
	}
	opener, acceptor, middle = hosts[0], hosts[1], hosts[2]
	service, err := relay.New(middle, relay.WithInfiniteLimits())
	must(t, err)
	t.Cleanup(func() { _ = service.Close() })
	_, err = circuit.Reserve(t.Context(), acceptor, peer.AddrInfo{ID: middle.ID(), Addrs: middle.Addrs()})
	must(t, err)
	via := ma.StringCast(fmt.Sprintf("%s/p2p/%s/p2p-circuit", middle.Addrs()[0], middle.ID()))
	must(t, opener.Connect(t.Context(), peer.AddrInfo{ID: acceptor.ID(), Addrs: []ma.Multiaddr{via}}))
	return opener, acceptor, middle
}

func TestABusyChannelMovesOffItsRelayAndLosesNothing(t *testing.T) {
	t.Parallel()
	opener, acceptor, middle := relayedPair(t)
	line := Line{Protocol: "/test/moving", MaxPacket: 1 << 20, MaxQueue: 8 << 20, Opens: ample, Packets: ample}
	line.Serve(acceptor, nil, func(c *Channel) {
		for packet, err := c.Receive(); err == nil; packet, err = c.Receive() {
			c.SendPacket(packet)
		}
	})
	channel, err := line.Open(t.Context(), opener, acceptor.ID())
	must(t, err)
	defer channel.Close(nil)
	defer time.AfterFunc(time.Minute, func() { channel.Close(errors.New("it never moved")) }).Stop()

	const inFlight = 16
	body := func(i int) []byte { return bytes.Repeat(fmt.Append(nil, i, ","), 1+i*37%3000) }
	for i := range inFlight {
		channel.SendPacket(Packet{Kind: FirstKind, Body: body(i)})
	}
	next := 0
	exchange := func(packets int) {
		for range packets {
			packet, err := channel.Receive()
			if err != nil || !bytes.Equal(packet.Body, body(next)) {
				t.Fatalf("packet %d came back as %.20q: %v", next, packet.Body, err)
			}
			channel.SendPacket(Packet{Kind: FirstKind, Body: body(next + inFlight)})
			next++
		}
	}
	exchange(50)
	if !IsRelayed(channel.Conn()) {
		t.Fatal("the channel did not begin on the relay")
	}
	must(t, opener.Connect(network.WithForceDirectDial(t.Context(), "test"), peer.AddrInfo{ID: acceptor.ID(), Addrs: acceptor.Addrs()}))
	for stream := channel.stream.(*movable); ; exchange(1) {
		if reader, writer := stream.ends(); !IsRelayed(reader.Conn()) && reader == writer {
			break
		}
	}
	exchange(2 * inFlight)
	must(t, middle.Close())
	exchange(200)
}

func TestAMoveNeedsTheChannelsTicket(t *testing.T) {
	t.Parallel()
	opener, acceptor, _ := relayedPair(t)
	line := Line{Protocol: "/test/moving", MaxPacket: 1 << 20, MaxQueue: 8 << 20, Opens: ample, Packets: ample}
	line.Serve(acceptor, nil, func(c *Channel) { _, _ = c.Receive() })
	channel, err := line.Open(t.Context(), opener, acceptor.ID())
	must(t, err)
	defer channel.Close(nil)
	stream, err := newStream(t.Context(), opener, acceptor.ID(), line.Protocol+moveSuffix)
	must(t, err)
	must(t, Packet{Kind: kindAccept, Header: []byte("a guess")}.write(stream))
	_, err = await(stream, kindAccept, 0)
	wantRefusal(t, err, Invalid, "ticket")
}
