package node

import (
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/entry"
	"github.com/gimbal/gimbal/node/links"
)

// Manifest describes the model that the peer serves, as the revision in force has it.
func (n *Node) Manifest() *manifest.Manifest { return n.inForce().Manifest }

// Ledger holds the peer's receipts.
func (n *Node) Ledger() *ledger.Service { return n.ledger }

// Links returns the peer's links to its neighbours, or nil until it has its shard.
func (n *Node) Links() *links.Links { return n.parts().links }

// Entry returns the part that answers clients. It is nil until the peer has its shard, and in every stage but the first.
func (n *Node) Entry() *entry.Entry { return n.parts().entry }

// Dir is the peer's folder.
func (n *Node) Dir() folder.Dir { return n.dir }
