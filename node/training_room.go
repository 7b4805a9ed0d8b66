package node

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
)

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
