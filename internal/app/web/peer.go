package web

import (
	"net/http"

	"github.com/gimbal/gimbal/node"
)

// ForPeer shows an operator the health and earnings of a peer, and the ring if it is an entry.
func ForPeer(peer *node.Node) http.Handler {
	m := peer.Manifest()
	describe := func() state {
		peer.Watch()
		self := observe(peer, "")
		s := state{Mode: "peer", Model: describeModel(m), Self: &self.status}
		if self.entry != nil {
			s.Ring = describeRing(m, []observed{self}, nil)
		}
		self.status.Holders = nil // The ring has them.
		return s
	}
	s := newSite(describe, func() (accounts, error) { return ownAccounts(peer.Dir(), peer.Ledger().Report()) })
	if peer.Register() != nil {
		s.listMembers(peer)
	}
	return s
}
