package p2p

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Recall gives a book that knows no ports those of the addresses that its owner last had, where other peers still look for it.
// An owner that listened only on loopback stays there. It reports whether the book needed that.
func (b *Book) Recall(self peer.ID, last []string) bool {
	b.mu.Lock()
	knows := len(b.file.Ports) > 0
	b.mu.Unlock()
	contacts, _ := ParsePeers(last, self) // The owner wrote them itself.
	if knows || len(contacts) == 0 {
		return false
	}
	addrs := slices.DeleteFunc(contacts[0].Multiaddrs(), IsRelayed)
	for _, addr := range addrs {
		// A public address may be a router's, with another port.
		if transport, port := portOf(addr); port != nil && (b.port(transport) == "" || !manet.IsPublicAddr(addr)) {
			b.setPort(transport, port.Value())
		}
	}
	if AllLoopback(addrs) {
		b.Give(NewContact(self, addrs[:1]))
	}
	return true
}
