package p2p

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

// A host with over trimAbove connections keeps only keepIdle of its idle peers. libp2p's own trimming spares only what
// has been protected by name, which neither a relay's circuits nor a call in progress are.
const (
	trimAbove  = 64
	keepIdle   = 32
	idleAfter  = time.Minute
	trimPeriod = 10 * time.Second

	reservationTag = "relay-reservation" // libp2p's relay puts it on those whom it serves
)

// isUse leaves out the DHT and gossip, which keep idle streams for ever, and open new ones when those close.
func isUse(id protocol.ID) bool {
	return !strings.Contains(string(id), "/kad/") && !strings.Contains(string(id), "/gossip/")
}

func inUse(conn network.Conn) bool {
	return slices.ContainsFunc(conn.GetStreams(), func(s network.Stream) bool { return isUse(s.Protocol()) })
}

// NewStream counts as use of the peer, since a call can be over between two looks at its streams.
func (h *Host) NewStream(ctx context.Context, to peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	if slices.ContainsFunc(protocols, isUse) {
		h.lastUsed.Store(to, time.Now())
	}
	return h.Host.NewStream(ctx, to, protocols...)
}

// SetStreamHandler does the same for the streams that peers open. Close waits for their handlers.
func (h *Host) SetStreamHandler(id protocol.ID, handle network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(stream network.Stream) {
		h.tasks.ready().add(1)
		defer h.tasks.add(-1)
		if h.Context().Err() != nil {
			_ = stream.Reset()
			return
		}
		if isUse(id) {
			h.lastUsed.Store(stream.Conn().RemotePeer(), time.Now())
		}
		handle(stream)
	})
}

// every runs work in the background until the host closes.
func (h *Host) every(period time.Duration, work func()) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for backoff.Sleep(ctx, period, nil) {
			work()
		}
	})
	h.services.PushFunc(func() { stop(); running.Wait() })
}

// trim hangs up on the idle peers that the DHT and gossip value least.
func (h *Host) trim(now time.Time) {
	conns := h.Network().Conns()
	for _, conn := range conns {
		if inUse(conn) {
			h.lastUsed.Store(conn.RemotePeer(), now)
		}
	}
	for id, used := range h.lastUsed.Range {
		if now.Sub(used.(time.Time)) >= idleAfter {
			h.lastUsed.CompareAndDelete(id, used)
		}
	}
	if len(conns) <= trimAbove {
		return
	}
	var idle []peer.ID
	value := map[peer.ID]int{}
	for _, id := range h.Network().Peers() {
		_, used := h.lastUsed.Load(id)
		if tags := h.ConnManager().GetTagInfo(id); tags != nil && !used && tags.Tags[reservationTag] == 0 &&
			now.Sub(tags.FirstSeen) >= idleAfter && !h.ConnManager().IsProtected(id, "") {
			idle, value[id] = append(idle, id), tags.Value
		}
	}
	slices.SortFunc(idle, func(a, b peer.ID) int { return cmp.Compare(value[b], value[a]) })
	for _, id := range idle[min(keepIdle, len(idle)):] {
		_ = h.Network().ClosePeer(id)
	}
}
