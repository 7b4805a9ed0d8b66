package node

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/node/rounds"
)

// Rounds keeps the stage's checkpoint in pretraining. It is nil in a seat's holder.
func (n *Node) Rounds() *rounds.Holder { return n.rounds }

// Coordinator closes the rounds of pretraining. It is nil unless the peer is an entry.
func (n *Node) Coordinator() *rounds.Coordinator { return n.coordinator }

func (n *Node) startRounds() {
	m := n.self.Manifest
	if !m.InRing(n.self.Stage) {
		return
	}
	n.rounds = rounds.StartHolder(rounds.HolderConfig{
		Config: rounds.Config{Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Approvals: n.approvals, Log: n.config.Log, Hooks: n.config.Hooks.Rounds},
		First:  n.firstWeights, NewReplica: n.newReplica, Reserve: n.reserveForTraining,
	})
	n.opened.PushFunc(n.rounds.Close)
	if !n.self.IsEntry() {
		return
	}
	var founder func(int) peer.ID
	if m.Untrained {
		founder = func(stage int) peer.ID { id, _ := n.approvals.Founder(stage); return id }
	}
	n.coordinator = rounds.StartCoordinator(n.rounds, founder)
	n.opened.PushFunc(n.coordinator.Stop)
}

// firstWeights are a founder's own, or those of the published shard in force.
func (n *Node) firstWeights(place train.Place) ([]float32, error) {
	r := n.inForce()
	if err := replica.Supports(place.Config); err != nil {
		return nil, err
	}
	if !r.Manifest.Untrained {
		return replica.ReadShard(n.dir.Path(folder.ShardOf(r)), place, r.Manifest.Quant)
	}
	if !n.approvals.IsFounder() || r.Manifest.HasWeights() {
		return nil, nil
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	return replica.Draw(place, seed), nil
}

// trainingOf names the training that goes on under a revision. A release keeps it, and an update of the weights begins another.
// A model that was born untrained has only one, whatever its publisher signs, since holders erase the checkpoints of any other.
func trainingOf(r *revision.Revision) string {
	from, era := r.TrainedFrom(), r.Era
	if r.Manifest.Untrained {
		from, era = "", 0
	}
	name := sha256.Sum256(fmt.Append(nil, r.Manifest.CID, from, era))
	return hex.EncodeToString(name[:16])
}

// followTraining opens the training of the revision in force, once that is loaded.
func (n *Node) followTraining() error {
	r := n.inForce()
	if n.rounds == nil || n.stateOf(r).weights == nil {
		return nil
	}
	if err := n.rounds.Open(trainingOf(r), r.Manifest); err != nil {
		return err
	}
	if n.coordinator != nil {
		n.coordinator.Open(trainingOf(r), r.Manifest)
	}
	return nil
}
