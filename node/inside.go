package node

import "github.com/gimbal/gimbal/internal/inside"

func init() {
	inside.Of = func(node any) inside.Parts {
		n := node.(*Node)
		parts := n.parts()
		return inside.Parts{Manifest: n.self.Manifest, Ledger: n.ledger, Links: parts.links, Entry: parts.entry}
	}
}
