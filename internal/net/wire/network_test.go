package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
)

var ample = Rate{PerSecond: 1e6, Burst: 1e6}

type note struct {
	Body
	Text string `json:"text"`
}

func overEachTransport(t *testing.T, test func(t *testing.T, client, server host.Host)) {
	t.Parallel()
	for name, addr := range map[string]string{"tcp": "/ip4/127.0.0.1/tcp/0", "quic": "/ip4/127.0.0.1/udp/0/quic-v1"} {
		t.Run(name, func(t *testing.T) {
			var hosts [2]host.Host
			for i := range hosts {
				h, err := libp2p.New(libp2p.ListenAddrStrings(addr), libp2p.Transport(tcp.NewTCPTransport), libp2p.Transport(quic.NewTransport),
					libp2p.DisableRelay(), libp2p.DisableMetrics())
				must(t, err)
				t.Cleanup(func() { _ = h.Close() })
				hosts[i] = h
			}
			must(t, hosts[0].Connect(t.Context(), peer.AddrInfo{ID: hosts[1].ID(), Addrs: hosts[1].Addrs()}))
			test(t, hosts[0], hosts[1])
		})
	}
}

func testCall() Call[note, note] {
	return Call[note, note]{Protocol: "/test/call", MaxRequest: 4 << 20, MaxReply: 4 << 20, Timeout: 20 * time.Second, Rate: ample}
}

func testLine() Line {
	return Line{Protocol: "/test/line", MaxPacket: 1 << 20, MaxQueue: 8 << 20, Opens: ample, Packets: ample}
}

func echo(_ context.Context, _ peer.ID, request note) (note, error) { return request, nil }

func membersOnly(context.Context, peer.ID) error { return Refuse(Denied, "members only") }

func wantRefusal(t *testing.T, err error, code Code, words string) {
	t.Helper()
	if CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v (code %q), want %q with code %q", err, CodeOf(err), words, code)
	}
}

func TestACallCarriesItsBodyAndItsCaller(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		testCall().Serve(server, nil, func(_ context.Context, from peer.ID, request note) (note, error) {
			return note{request.Body, request.Text + from.String()}, nil
		})
		body := bytes.Repeat([]byte("0123456"), 400_000)
		reply, err := testCall().Do(t.Context(), client, server.ID(), note{Body{body}, "from "})
		if err != nil || reply.Text != "from "+client.ID().String() || !bytes.Equal(reply.Bytes, body) {
			t.Errorf("got %q and %d bytes: %v", reply.Text, len(reply.Bytes), err)
		}
	})
}

// The large request is more than the transport's window, so its sender is still writing when the refusal comes.
func TestRefusalsOfCallsArriveIntact(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		call := testCall()
		ask := func(size int) error {
			_, err := call.Do(t.Context(), client, server.ID(), note{Body: Body{make([]byte, size)}})
			return err
		}
		for _, size := range []int{0, 3 << 20} {
			call.Serve(server, membersOnly, echo)
			wantRefusal(t, ask(size), Denied, "members only")

			call.Serve(server, nil, func(context.Context, peer.ID, note) (note, error) { return note{}, errors.New("disk on fire") })
			wantRefusal(t, ask(size), Failed, "disk on fire")

			slow := call
			slow.Rate = Rate{PerSecond: 0.001, Burst: 1}
			slow.Serve(server, nil, echo)
			must(t, ask(size))
			wantRefusal(t, ask(size), Busy, "try again in 16m40s")
		}
		call.Serve(server, nil, echo)
		wantRefusal(t, ask(5<<20), Invalid, "over the limit of 4194304")
		call.MaxReply = 5000
		wantRefusal(t, ask(6000), Invalid, "over the limit of 5000")
	})
}

func TestACallBoundsItsHandlersAndEndsWithItsContext(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		call, entered, release := testCall(), make(chan bool, 2), make(chan bool)
		defer close(release)
		call.MaxAtOnce = 1
		call.Serve(server, nil, func(context.Context, peer.ID, note) (note, error) {
			entered <- true
			<-release
			return note{}, nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		first := make(chan error, 1)
		go func() {
			_, err := call.Do(ctx, client, server.ID(), note{})
			first <- err
		}()
		<-entered
		_, err := call.Do(t.Context(), client, server.ID(), note{})
		wantRefusal(t, err, Busy, "already answering 1")
		if cancel(); !errors.Is(<-first, context.Canceled) {
			t.Error("the call outlived its context")
		}
	})
}

func TestNeitherEndOfACallWaitsForEver(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		call := testCall()
		call.Timeout = 100 * time.Millisecond
		server.SetStreamHandler(call.Protocol, func(network.Stream) {})
		if _, err := call.Do(t.Context(), client, server.ID(), note{Body: Body{make([]byte, 3<<20)}}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a mute server gave %v", err)
		}

		call.Serve(server, nil, echo)
		stream, err := client.NewStream(t.Context(), server.ID(), call.Protocol)
		must(t, err)
		must(t, stream.SetDeadline(time.Now().Add(20*time.Second)))
		_, err = stream.Write([]byte{byte(FirstKind), 0, 0})
		must(t, err)
		if _, err := io.ReadAll(stream); err != nil {
			t.Errorf("the server did not hang up on half a request: %v", err)
		}
	})
}

func TestAReplyOfTheWrongKindIsRefused(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		data := encode(t, Packet{Kind: FirstKind - 1, Header: []byte("{}")}).Bytes()
		reply := func(stream network.Stream) { _, _ = stream.Write(data) }
		server.SetStreamHandler(testCall().Protocol, reply)
		_, err := testCall().Do(t.Context(), client, server.ID(), note{})
		wantRefusal(t, err, Invalid, "kind 15")
		server.SetStreamHandler(testLine().Protocol, reply)
		_, err = testLine().Open(t.Context(), client, server.ID())
		wantRefusal(t, err, Invalid, "kind 15")
	})
}

func TestAChannelDeliversInOrderAndThenItsReason(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		const count = 2000
		line := testLine()
		line.Serve(server, nil, func(c *Channel) {
			for i := range count {
				c.Send(FirstKind, i)
			}
			c.Close(Refuse(Unavailable, "leaving"))
		})
		c, err := line.Open(t.Context(), client, server.ID())
		must(t, err)
		defer c.Close(nil)
		c.SendPacket(Packet{Kind: FirstKind, Body: make([]byte, 1<<20)}) // Nobody reads it.
		for i := range count {
			packet, err := c.Receive()
			must(t, err)
			var got int
			if must(t, packet.Decode(&got)); got != i {
				t.Fatalf("packet %d came in the place of %d", got, i)
			}
		}
		_, err = c.Receive()
		wantRefusal(t, err, Unavailable, "leaving")
	})
}

func TestRefusalsOfChannelsArriveIntact(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		line := testLine()
		line.Serve(server, membersOnly, nil)
		_, err := line.Open(t.Context(), client, server.ID())
		wantRefusal(t, err, Denied, "members only")

		line.Opens = Rate{PerSecond: 0.001, Burst: 1}
		line.Serve(server, nil, func(c *Channel) { _, _ = c.Receive() })
		c, err := line.Open(t.Context(), client, server.ID())
		must(t, err)
		defer c.Close(nil)
		c.SendPacket(Packet{Kind: FirstKind, Body: make([]byte, 3<<20)})
		_, err = c.Receive()
		wantRefusal(t, err, Invalid, "over the limit")

		_, err = line.Open(t.Context(), client, server.ID())
		wantRefusal(t, err, Busy, "too many requests")
	})
}

func TestEvictionGivesItsReasonAndEndsTheConnection(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		testLine().Serve(server, nil, func(c *Channel) { c.Evict(Refuse(Denied, "a copy")) })
		c, err := testLine().Open(t.Context(), client, server.ID())
		must(t, err)
		_, err = c.Receive()
		wantRefusal(t, err, Denied, "a copy")
		for deadline := time.Now().Add(20 * time.Second); !c.Conn().IsClosed(); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the connection is still open")
			}
		}
	})
}
