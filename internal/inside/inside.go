// Package inside gives this module the parts of a node that its public interface leaves out, since what that exports is promised.
package inside

import (
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/entry"
	"github.com/gimbal/gimbal/node/links"
)

// Parts are a node's. Links is nil until it has its shard, and Entry too, and always in the other stages.
type Parts struct {
	Manifest *manifest.Manifest
	Ledger   *ledger.Service
	Links    *links.Links
	Entry    *entry.Entry
}

// Of takes a *node.Node. That package sets it, and so cannot be imported here.
var Of func(node any) Parts
