package p2p

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	dialTimeout = 5 * time.Second
	// How long TCP has to itself before QUIC and relays are tried too.
	tcpHeadStart = 250 * time.Millisecond
)

// tcpFirst prefers TCP, because the kernel closes a killed peer's connections at once and QUIC's only fall silent.
func tcpFirst(addrs []ma.Multiaddr) []network.AddrDelay {
	direct := func(addr ma.Multiaddr) bool { return has(addr, ma.P_TCP) && !IsRelayed(addr) }
	first := ma.FilterAddrs(addrs, direct)
	rest := swarm.DefaultDialRanker(slices.DeleteFunc(slices.Clone(addrs), direct))
	if len(first) > 0 {
		for i := range rest {
			rest[i].Delay += tcpHeadStart
		}
	}
	return append(swarm.NoDelayDialRanker(first), rest...)
}

// SetFinder gives Dial a way to look up a peer whose known addresses fail.
func (h *Host) SetFinder(find func(context.Context, peer.ID) ([]ma.Multiaddr, error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.find = find
}

// Dial connects to a peer at its known addresses, or else at those that the finder gives. The caller paces retries.
func (h *Host) Dial(ctx context.Context, id peer.ID) error {
	err := h.dialKnown(ctx, id)
	h.mu.Lock()
	find := h.find
	h.mu.Unlock()
	if err == nil || find == nil || ctx.Err() != nil || !h.searches.due(id, time.Now()) {
		return err
	}
	tried := h.Peerstore().Addrs(id)
	found, _ := find(ctx, id) // The first failure says more than the lookup's.
	if !slices.ContainsFunc(found, func(addr ma.Multiaddr) bool { return !ma.Contains(tried, addr) }) && !h.IsConnected(id) {
		return err
	}
	h.Learn(NewContact(id, found))
	return h.dialKnown(ctx, id)
}

func (h *Host) dialKnown(ctx context.Context, id peer.ID) error {
	// libp2p's own back-off would keep a restarted peer away for minutes.
	if dialer, ok := h.Network().(*swarm.Swarm); ok {
		dialer.Backoff().Clear(id)
	}
	addrs := h.Book.Addrs(func(other peer.ID) bool { return other == id })
	err := h.Connect(network.WithAllowLimitedConn(ctx, "dial"), peer.AddrInfo{ID: id, Addrs: addrs})
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*swarm.DialError](err); ok && len(failure.DialErrors) > 0 {
		first := failure.DialErrors[0]
		if errors.Is(first.Cause, swarm.ErrGaterDisallowedConnection) {
			return fmt.Errorf("peer %s is at %s, and a peer that listens only on loopback dials nothing else; change --listen", Short(id), first.Address)
		}
		return fmt.Errorf("peer %s does not answer at %s: %w", Short(id), first.Address, first.Cause)
	}
	if errors.Is(err, swarm.ErrNoAddresses) {
		return fmt.Errorf("no address is known for peer %s; give one with --peer", Short(id))
	}
	return fmt.Errorf("dialling peer %s: %w", Short(id), err)
}

// Bootstrap dials the peers in the book, and returns as soon as one answers. The other dials go on until ctx ends.
func (h *Host) Bootstrap(ctx context.Context) error {
	const most = 32
	ids := slices.DeleteFunc(h.Book.Peers(), func(id peer.ID) bool { return id == h.ID() })
	// The newest come first, but after a long absence any of the rest may be the one that is left.
	rest := ids[min(len(ids), most/2):]
	rand.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
	ids = ids[:min(len(ids), most)]
	if len(ids) == 0 {
		return errors.New("no other peer's address is known; give one with --peer")
	}
	results := make([]error, len(ids))
	finished := make(chan int, len(ids))
	for i, id := range ids {
		h.Go(func() {
			results[i] = h.dialKnown(ctx, id)
			finished <- i
		})
	}
	for range ids {
		if results[<-finished] == nil {
			return nil
		}
	}
	return results[0]
}
