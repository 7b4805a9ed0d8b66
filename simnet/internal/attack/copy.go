package attack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/gguf"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/portstore"
	"github.com/gimbal/gimbal/simnet/internal/dense"
	"github.com/gimbal/gimbal/transform"
)

// A Copy is a stolen data folder.
type Copy struct {
	Manifest *manifest.Manifest
	Stage    int
	Layers   model.Range
	// ShardPath is the GGUF file.
	ShardPath string
	// Engine runs the shard. The network owns it.
	Engine *engine.Stage

	ends map[transform.Side]transform.End
}

// ReadCopy reads a copy of a holder's folder. open loads a stage's shard, and may share it between copies.
func ReadCopy(path string, open func(stage int, shard string) (*engine.Stage, error)) (*Copy, error) {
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
		Manifest: member.Manifest, Stage: member.Stage, Layers: member.Manifest.Stages[member.Stage].Layers,
		ShardPath: dir.Path(folder.Shard), ends: map[transform.Side]transform.End{},
	}
	for _, record := range links.Records {
		// A fork may leave a second link on a side. The lowest ID is the same choice at both ends.
		if _, taken := c.ends[record.End.Side]; !taken && !record.End.Erased() {
			c.ends[record.End.Side] = record.End
		}
	}
	if len(c.ends) != 2 {
		return nil, fmt.Errorf("the copy of stage %d lacks a link on one side", c.Stage)
	}
	c.Engine, err = open(c.Stage, c.ShardPath)
	return c, err
}

// Bridge multiplies the out port in one copy by the in port in a copy of the next stage.
// It uses an epoch that both hold if there is one, and says whether there was.
func Bridge(from, to *Copy) (bridge dense.Matrix, sameEpoch bool) {
	out, in := from.ends[transform.Out].Current, to.ends[transform.In].Current
	for _, epoch := range to.ends[transform.In].Epochs() {
		if epoch.ID == out.ID {
			in = epoch
		}
	}
	width := out.Port.Width()
	return dense.Mul(dense.Of(width, out.Port.Matrix()), dense.Of(width, in.Port.Matrix())), in.ID == out.ID
}

// End returns the copy's end of its link on one side.
func (c *Copy) End(side transform.Side) transform.End { return c.ends[side] }

// StealAll copies every stage at one instant, which gives the whole model.
func StealAll(n Network) ([]*Copy, error) {
	copies := make([]*Copy, len(n.Manifest().Stages))
	for stage := range copies {
		var err error
		if copies[stage], err = n.Steal(stage); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

// Shards returns the copies without their ports, for an attacker whose copies are all from different epochs.
// Such ports are uniformly random, so nothing is lost, and the swarm need not be run again for each stage.
func Shards(n Network) ([]*Copy, error) {
	copies, err := StealAll(n)
	for _, c := range copies {
		c.ends = nil
	}
	return copies, err
}

// Weights is a shard's tensors, named as in GGUF, with its layers numbered from 0.
type Weights map[string]gguf.Tensor

// Weights reads the shard into memory.
func (c *Copy) Weights() (Weights, error) {
	data, err := os.ReadFile(c.ShardPath)
	if err != nil {
		return nil, err
	}
	file, err := gguf.Parse(data)
	if err != nil {
		return nil, err
	}
	return file.Tensors, nil
}

// Layer returns a matrix of a layer, such as "ffn_up", in f32.
func (w Weights) Layer(layer int, name string) dense.Matrix {
	return w.Matrix(fmt.Sprintf("blk.%d.%s.weight", layer, name))
}

// Matrix returns a tensor in f32. One that the shard lacks has no rows.
func (w Weights) Matrix(name string) dense.Matrix {
	t := w[name]
	m := dense.New(t.Rows, t.Cols)
	half := func(at int) float32 { return float16.Frombits(binary.LittleEndian.Uint16(t.Data[at:])).Float32() }
	switch t.Type {
	case gguf.F32:
		for i := range m.Data {
			m.Data[i] = math.Float32frombits(binary.LittleEndian.Uint32(t.Data[4*i:]))
		}
	case gguf.F16:
		for i := range m.Data {
			m.Data[i] = half(2 * i)
		}
	case gguf.Q8_0:
		for block := range len(m.Data) / gguf.Q8BlockLen {
			at := block * gguf.Q8BlockBytes
			scale := half(at)
			for i, q := range t.Data[at+2 : at+gguf.Q8BlockBytes] {
				m.Data[block*gguf.Q8BlockLen+i] = scale * float32(int8(q))
			}
		}
	}
	return m
}
