package p2p

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"

	"github.com/gimbal/gimbal/internal/net/wire"
)

// keepPuncher is an option, since libp2p gives its service to nothing else.
func (h *Host) keepPuncher(service *holepunch.Service) error {
	h.puncher = service
	return nil
}

// punchAgain is for members that are still relayed. libp2p tries only as a connection arrives, and not at all if either
// end has yet to learn its public address, as one that has just started may. The end that was dialled must begin.
func (h *Host) punchAgain(isMember func(peer.ID) bool) {
	if !slices.Contains(h.Mux().Protocols(), holepunch.Protocol) { // DirectConnect would wait for that address.
		return
	}
	for _, conn := range h.Network().Conns() {
		id, stat := conn.RemotePeer(), conn.Stat()
		if wire.IsRelayed(conn) && stat.Direction == network.DirInbound && time.Since(stat.Opened) > tendPeriod && isMember(id) && h.punches.due(id, time.Now()) {
			// It returns at once if there is a direct connection or a punch under way, and ends when the host closes.
			go func() { _ = h.puncher.DirectConnect(id) }()
		}
	}
}

// notePunch marks a connection that followed a relayed one. It does not show that anyone else can reach the peer.
func (h *Host) notePunch(n network.Network, conn network.Conn) {
	if slices.ContainsFunc(n.ConnsToPeer(conn.RemotePeer()), wire.IsRelayed) {
		h.punched.Store(conn, true)
	}
}
