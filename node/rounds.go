package node

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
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
func trainingOf(r *revision.Revision) string {
	name := sha256.Sum256(fmt.Append(nil, r.Manifest.CID, r.TrainedFrom(), r.Era))
	return hex.EncodeToString(name[:16])
}

// followTraining opens the training of the revision in force, once that is loaded.
func (n *Node) followTraining() error {
	r := n.inForce()
	if n.rounds == nil || n.stateOf(r).weights == nil {
		return nil
	}
	if err := n.rounds.Open(trainingOf(r)); err != nil {
		return err
	}
	if n.coordinator != nil {
		n.coordinator.Open(trainingOf(r))
	}
	return nil
}

// trainingRoom is the part of --memory that pretraining takes. It is set aside from the caches of every shard that is loaded.
type trainingRoom struct {
	mu    sync.Mutex
	bytes int64
	slots map[*weights]*stage.Slot
}

func (n *Node) cacheTokensIn(bytes int64) int {
	m := n.self.Manifest
	perToken := max(engine.CacheBytesPerToken(m.Config, n.self.Held().Layers, m.Quant), 1)
	return int((bytes + perToken - 1) / perToken)
}

func (n *Node) trainingBytes() int64 {
	n.training.mu.Lock()
	defer n.training.mu.Unlock()
	return n.training.bytes
}

func (n *Node) reserveForTraining(bytes int64) error {
	t := &n.training
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.config.Memory == 0 {
		return nil
	}
	if !n.setAside(bytes) {
		n.setAside(t.bytes)
		return fmt.Errorf("training needs about %s at stage %d, besides its shard and sessions, and its holder's --memory of %s does not leave that; raise it",
			printable.Size(bytes), n.self.Stage, printable.Size(n.config.Memory))
	}
	t.bytes = bytes
	return nil
}

// keepTrainingRoom is for weights that have just been loaded, in the room that makeRoom left.
func (n *Node) keepTrainingRoom() {
	n.training.mu.Lock()
	defer n.training.mu.Unlock()
	n.setAside(n.training.bytes)
}

func (n *Node) setAside(bytes int64) (fits bool) {
	t, loaded := &n.training, n.loadedWeights()
	maps.DeleteFunc(t.slots, func(w *weights, _ *stage.Slot) bool { return !slices.Contains(loaded, w) })
	for _, slot := range t.slots {
		slot.Release()
	}
	if t.slots = nil; bytes == 0 {
		return true
	}
	t.slots = map[*weights]*stage.Slot{}
	for _, w := range loaded {
		slot, err := w.stage.SetAside(n.cacheTokensIn(bytes))
		if err != nil {
			return false
		}
		t.slots[w] = slot
	}
	return true
}
