package node

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/routing"
)

// Only the publisher can invite or recover, so anyone else is told whom to ask, and that their own peer needs nothing.
const tellPublisher = "this peer goes on by itself once that is mended, so if it lasts, tell the publisher"

// explainGap words a break in the ring for this peer's operator.
func (n *Node) explainGap(gap *routing.Gap) string {
	if n.self.IsOwn() {
		return printable.Line(gap.Cause() + "; " + gap.Remedy(n.self.Manifest.Untrained)) // An entry names the seat.
	}
	return printable.Line(gap.Cause()) + "; " + tellPublisher
}

func (n *Node) lastResort(r *revision.Revision, name folder.Name) string {
	switch {
	case r.Release != nil && name == folder.ShardOf(r):
		return "it was trained in the ring, so only they have it"
	case n.self.Manifest.Untrained && name != folder.TextOf(r):
		return fmt.Sprintf("if none is left, copy %s into %s from the publisher's folder", name, n.dir)
	case r.After(n.inForce()) && n.self.IsOwn():
		return "if none has it, run `peernode update` again"
	case r.After(n.inForce()):
		return tellPublisher
	case name == folder.TextOf(r):
		return fmt.Sprintf("if none is left, copy %s into %s from the publisher's folder or a client's", name, n.dir)
	case n.self.IsOwn():
		return fmt.Sprintf("if none is left, copy %s into %s from a backup, or run `peernode recover --stage %d --recovery FILE --out NEW`", name, n.dir, n.self.Stage)
	}
	return tellPublisher
}
