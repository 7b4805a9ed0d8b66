package attacker

import (
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/simnet/attack/dense"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/portstore"
)

// A Copy is a stolen data folder: a shard, and its ports in one epoch.
type Copy struct {
	*Shard
	// Ends has the copy's end of a link on each side.
	Ends map[transform.Side]transform.End
}

// ReadCopy reads a copy of a holder's folder. open loads its shard, and may share it between copies.
func ReadCopy(path string, open func(shard string) (*engine.Stage, error)) (*Copy, error) {
	dir := folder.Dir(path)
	member, err := dir.Membership()
	if err != nil {
		return nil, err
	}
	links, err := portstore.Read(dir.Path(folder.Links))
	if err := errors.Join(append(links.Damaged, err)...); err != nil {
		return nil, err
	}
	c := &Copy{
		Shard: &Shard{Config: member.Manifest.Config, Layers: member.Manifest.Stages[member.Stage].Layers, path: dir.Path(folder.ShardOf(revisions.InForce(dir, member.Manifest)))},
		Ends:  map[transform.Side]transform.End{},
	}
	for _, record := range links.Records {
		// A fork may leave a second link on a side. The lowest ID is the same choice at both ends.
		if _, taken := c.Ends[record.End.Side]; !taken && !record.End.Erased() {
			c.Ends[record.End.Side] = record.End
		}
	}
	if len(c.Ends) != 2 {
		return nil, fmt.Errorf("the copy of stage %d lacks a link on one side", member.Stage)
	}
	c.Engine, err = open(c.path)
	return c, err
}

// Bridge multiplies the out port in one copy by the in port in a copy of the next stage, in an epoch that both hold if there is one.
func Bridge(from, to *Copy) dense.Matrix {
	out, in := from.Ends[transform.Out].Current, to.Ends[transform.In].Current
	for _, epoch := range to.Ends[transform.In].Epochs() {
		if epoch.ID == out.ID {
			in = epoch
		}
	}
	width := out.Port.Width()
	return dense.Mul(dense.Of(width, out.Port.Matrix()), dense.Of(width, in.Port.Matrix()))
}

// Stitch joins copies by the ports that are in them.
func Stitch(copies []*Copy) (p Pipeline) {
	for i, from := range copies {
		p.Shards, p.Bridges = append(p.Shards, from.Shard), append(p.Bridges, Bridge(from, copies[(i+1)%len(copies)]))
	}
	return p
}

// StealFrom copies the folders of every stage from the first on, at one instant.
func StealFrom(n Network, first int) (copies []*Copy, err error) {
	for stage := first; stage < len(n.Manifest().Stages); stage++ {
		stolen, err := n.Steal(stage)
		if err != nil {
			return nil, err
		}
		copies = append(copies, stolen)
	}
	return copies, nil
}
