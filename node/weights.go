package node

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/entry"
)

// weights are one shard or share in memory. The revisions that differ only in prices or text use the same.
type weights struct {
	name     revision.Weights
	stage    *stage.Stage
	adapters *adapters.Loader
	device   string       // what they are computed on
	seats    *entry.Seats // in an entry
	// seat is all that a seat's holder has, besides device. A new deal replaces it.
	seat atomic.Pointer[heldSeat]
	// ballast is cache that is set aside while other weights need that memory.
	ballast *stage.Slot
}

func (w *weights) lacksShare() bool {
	return w != nil && w.seat.Load() != nil && !w.seat.Load().HasShare()
}

// HasShare implements holder.Seat.
func (w *weights) HasShare() bool { return !w.lacksShare() }

// Speed implements holder.Seat.
func (w *weights) Speed() float64 { return w.seat.Load().Speed() }

func (w *weights) close() {
	if s := w.seat.Load(); s != nil {
		s.Close()
		return
	}
	if w.seats != nil {
		w.seats.Close()
	}
	w.stage.Close()
}

// weightsOf returns nil if no revision that is held has them in memory.
func (n *Node) weightsOf(name revision.Weights) *weights {
	for _, h := range n.holding() {
		if h.weights != nil && h.Weights == name {
			return h.weights
		}
	}
	return nil
}

// loadedWeights lists each once.
func (n *Node) loadedWeights() (all []*weights) {
	for _, h := range n.holding() {
		if h.weights != nil && !slices.Contains(all, h.weights) {
			all = append(all, h.weights)
		}
	}
	return all
}

func (n *Node) openWeights(r *revision.Revision) (_ *weights, err error) {
	w := &weights{name: r.Weights, device: "CPU"}
	if !r.Manifest.InRing(n.self.Stage) {
		s, err := n.openSeat(r)
		w.seat.Store(s)
		return w, err
	}
	share, err := n.makeRoom(r)
	if err != nil {
		return nil, err
	}
	if n.self.IsEntry() {
		w.seats, err = entry.OpenSeats(r, n.shard(r))
	}
	if err == nil {
		w.stage, w.device, err = n.openStage(r, w.seats)
	}
	if err != nil {
		n.dropBallast()
		return nil, err
	}
	w.stage.KeepOutputs(r.Manifest.ShardSpec(n.self.Stage))
	if share > 0 {
		_ = w.limit(share) // It has no sessions.
	}
	n.config.Log.Info("computing on " + w.device)
	w.adapters = adapters.New(n.pieces, r.Weights, w.stage, n.config.Memory > 0, n.config.Hooks.WrapTraining)
	return w, nil
}

// makeRoom keeps two shards within --memory, by halving what the second leaves of the caches' room. It returns that half
// in tokens, or 0 if no limit is needed.
func (n *Node) makeRoom(r *revision.Revision) (share int, err error) {
	others, spec := n.loadedWeights(), r.Manifest.ShardSpec(n.self.Stage)
	if n.config.Memory == 0 || len(others) == 0 {
		return 0, nil
	}
	if len(others) > 1 {
		return 0, errors.New("--memory leaves no room for a third shard, until an older one is dropped")
	}
	training := n.trainingBytes() // Both stages set it aside, and it is counted once.
	if share, err = stage.SharedCacheTokens(spec, n.config.Memory-training); err != nil {
		return 0, err
	}
	share += n.cacheTokensIn(training)
	if err := others[0].limit(share); err != nil {
		return 0, errors.New("its sessions fill the memory that the new shard needs, until some end")
	}
	return share, nil
}

func (w *weights) limit(tokens int) (err error) {
	if excess := (w.stage.Room() - tokens) / engine.PageTokens * engine.PageTokens; excess > 0 {
		w.ballast, err = w.stage.SetAside(excess)
	}
	return err
}

func (n *Node) dropBallast() {
	for _, w := range n.loadedWeights() {
		if w.ballast != nil {
			w.ballast.Release()
			w.ballast = nil
		}
	}
}

// unload is for weights that no revision which is held uses.
func (n *Node) unload(w *weights) {
	w.close()
	n.dropBallast()
}

// closeWeights comes after the entry or the holder has closed.
func (n *Node) closeWeights() {
	for _, w := range n.loadedWeights() {
		w.close()
	}
}
