package p2p

import (
	"crypto/rand"
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	callProtocol protocol.ID = "/gimbal/test/call"
	dhtProtocol  protocol.ID = "/gimbal/test/kad/1.0.0"
)

func echo(s network.Stream) {
	_, _ = io.Copy(s, s)
	_ = s.Close()
}

func echoes(s network.Stream) error {
	if _, err := s.Write([]byte{1}); err != nil {
		return err
	}
	_, err := io.ReadFull(s, make([]byte, 1))
	return err
}

func open(t *testing.T, from *Host, to peer.ID, id protocol.ID) network.Stream {
	t.Helper()
	s, err := from.NewStream(t.Context(), to, id)
	must(t, err)
	must(t, echoes(s))
	return s
}

// caller listens nowhere, like a peer behind a NAT.
func caller(t *testing.T, known ...*Host) *Host {
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	must(t, err)
	h, err := New(Config{Key: key, Book: openBook(t, t.TempDir())})
	must(t, err)
	t.Cleanup(func() { _ = h.Close() })
	h.SetStreamHandler(callProtocol, echo)
	for _, other := range known {
		must(t, h.Connect(t.Context(), peer.AddrInfo{ID: other.ID(), Addrs: other.Addrs()}))
	}
	return h
}

func countConnected(h *Host, to []*Host) (n int) {
	for _, other := range to {
		if h.IsConnected(other.ID()) {
			n++
		}
	}
	return n
}

// trimLater trims at a time when everything that has happened is long ago.
func trimLater(t *testing.T, h *Host, idle []*Host) {
	t.Helper()
	// A stream that is just being set up or closed, such as identify's, is use.
	for later := time.Hour; countConnected(h, idle) > keepIdle; later += time.Hour {
		if later > 1000*time.Hour {
			t.Fatalf("%d idle peers are kept", countConnected(h, idle))
		}
		h.trim(time.Now().Add(later))
		time.Sleep(10 * time.Millisecond)
	}
}

func TestTrimmingSparesWhatIsInUse(t *testing.T) {
	relay := start(t, t.TempDir())
	must(t, relay.startRelay(func(peer.ID) bool { return true }))
	relay.SetStreamHandler(callProtocol, echo)
	relay.SetStreamHandler(dhtProtocol, echo)
	reserve := func() *Host {
		h := caller(t, relay)
		_, err := circuit.Reserve(t.Context(), h, peer.AddrInfo{ID: relay.ID()})
		must(t, err)
		return h
	}
	hidden, waiting := reserve(), reserve()
	through := []ma.Multiaddr{ma.StringCast("/p2p/" + relay.ID().String() + "/p2p-circuit")}
	var live []network.Stream
	for range keepIdle + 3 {
		h := caller(t, relay)
		must(t, h.Connect(t.Context(), peer.AddrInfo{ID: hidden.ID(), Addrs: through}))
		live = append(live, open(t, h, hidden.ID(), callProtocol))
	}
	live = append(live, open(t, caller(t, relay), relay.ID(), callProtocol))

	// The DHT prefers these to any of the others.
	var idle []*Host
	for range keepIdle + 3 {
		h := caller(t, relay)
		open(t, h, relay.ID(), dhtProtocol)
		relay.ConnManager().TagPeer(h.ID(), "dht", 100)
		idle = append(idle, h)
	}
	if relay.trim(time.Now()); countConnected(relay, idle) != len(idle) {
		t.Error("new connections were trimmed")
	}
	trimLater(t, relay, idle)
	for i, s := range live {
		if err := echoes(s); err != nil {
			t.Errorf("stream %d was cut: %v", i, err)
		}
	}
	if err := caller(t, relay).Connect(t.Context(), peer.AddrInfo{ID: waiting.ID(), Addrs: through}); err != nil {
		t.Errorf("a reservation was lost: %v", err)
	}
}

// The connection under a circuit has no stream of ours at the end that dialled, and a call's stream may be gone by the next look.
func TestTheWayToARelayAndARecentCallAreUse(t *testing.T) {
	relay, called := start(t, t.TempDir()), start(t, t.TempDir())
	must(t, relay.startRelay(func(peer.ID) bool { return true }))
	called.SetStreamHandler(callProtocol, echo)
	hidden, h := caller(t, relay), caller(t, relay, called)
	_, err := circuit.Reserve(t.Context(), hidden, peer.AddrInfo{ID: relay.ID()})
	must(t, err)
	must(t, h.Connect(t.Context(), peer.AddrInfo{ID: hidden.ID(), Addrs: []ma.Multiaddr{ma.StringCast("/p2p/" + relay.ID().String() + "/p2p-circuit")}}))
	must(t, open(t, h, called.ID(), callProtocol).Reset())
	used := func(by, of *Host) bool { _, ok := by.lastUsed.Load(of.ID()); return ok }
	if !used(h, called) || !used(called, h) {
		t.Error("a call that is over left no mark")
	}
	if h.trim(time.Now().Add(time.Hour)); !used(h, relay) {
		t.Error("the connection under a circuit is idle")
	}
}
