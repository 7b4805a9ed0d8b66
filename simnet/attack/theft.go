package attack

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

var (
	errShielded   = errors.New("the entry is beyond this attack's Reach")
	errBlindEntry = errors.New("the entry's shard does not run without its blind matrices; give a guess at them to Complete")
)

// hold notes that the attacker has a stage in this epoch, unless that is more than it could have.
func (n *network) hold(stage int) error {
	reach := n.options.Reach
	switch {
	case stage == 0 && n.plain != nil:
		return errBlindEntry
	case n.reachLifted || n.held[stage]:
	case stage == 0 && !reach.Entry:
		return errShielded
	case len(n.held) >= reach.AtOnce:
		return fmt.Errorf("stage %d is beyond this attack's Reach of %d in one epoch", stage, reach.AtOnce)
	}
	n.held[stage] = true
	return nil
}

func (n *network) LiftReach() { n.reachLifted = true }

func (n *network) Shards() ([]*attacker.Shard, error) {
	if n.plain != nil {
		return nil, errBlindEntry
	}
	if !n.options.Reach.Entry && !n.reachLifted {
		return nil, errShielded
	}
	return slices.Clone(n.truth.Shards), nil
}

func (n *network) ChainEnd() (dense.Matrix, error) {
	if !n.chain {
		return dense.Matrix{}, errors.New("in a ring, the bridge to the head is secret")
	}
	return n.truth.Bridges[len(n.truth.Bridges)-1].Clone(), nil
}

func (n *network) Steal(stage int) (*attacker.Copy, error) {
	if !n.manifest.InRing(stage) {
		return nil, fmt.Errorf("the ring has no stage %d", stage)
	}
	if err := n.hold(stage); err != nil {
		return nil, err
	}
	return n.copyFolder(stage)
}

func (n *network) copyFolder(stage int) (*attacker.Copy, error) {
	defer n.pauseClocks()()
	n.thefts++
	from, to := publish.StageDir(n.out(), stage), filepath.Join(n.root, fmt.Sprint("copy-", n.thefts))
	if err := swarm.CopyFolder(from, to); err != nil {
		return nil, fmt.Errorf("copying the folder of stage %d: %w", stage, err)
	}
	return attacker.ReadCopy(to, func(shard string) (*engine.Stage, error) {
		if n.engines[stage] == nil {
			opened, err := engine.Open(shard, n.manifest.Config, n.manifest.Stages[stage].Layers, n.manifest.Quant, n.Lab.Pool)
			if err != nil {
				return nil, err
			}
			n.engines[stage] = opened
		}
		return n.engines[stage], nil
	})
}
