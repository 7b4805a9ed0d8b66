package links

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/transform"
)

// Frames share a channel with the message that retires their epoch, and so come before it. But two peers that dial
// each other at once have two channels, so the last retired epoch of an In link stays in memory this long.
const retiredGrace = 2 * time.Second

// A port is an epoch's serving copy. It is erased when its link and every queued frame have let go.
type port struct {
	*engine.Port
	epoch transform.EpochID
	users atomic.Int32
}

func (p *port) release() {
	if p != nil && p.users.Add(-1) == 0 {
		p.Erase()
	}
}

// A link is the data path's view of one of the mesh's links.
type link struct {
	side      transform.Side
	neighbour peer.ID

	// mu is held from applying the Out port until the frame is queued, so that no frame follows its epoch's retirement.
	mu      sync.Mutex
	ports   map[transform.EpochID]*port
	newest  *port
	retired *port
	served  uint32
}

func (k *link) serve(epoch transform.EpochID, matrix *engine.Port) {
	p := &port{Port: matrix, epoch: epoch}
	p.users.Store(1)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ports[epoch].release()
	k.ports[epoch], k.newest = p, p
	k.served++
}

// retire reports whether the link has no epoch left.
func (k *link) retire(epoch transform.EpochID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.ports[epoch]
	delete(k.ports, epoch)
	if k.newest == p {
		k.newest = nil
	}
	if k.side == transform.In && p != nil {
		k.retired.release()
		k.retired = p
		time.AfterFunc(retiredGrace, func() { k.forget(p) })
	} else {
		p.release()
	}
	return len(k.ports) == 0
}

func (k *link) forget(p *port) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.retired == p {
		k.retired = nil
		p.release()
	}
}

// borrow returns an epoch's port, which the caller must release, or nil.
func (k *link) borrow(epoch transform.EpochID) *port {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.ports[epoch]
	if p == nil && k.retired != nil && k.retired.epoch == epoch {
		p = k.retired
	}
	if p != nil {
		p.users.Add(1)
	}
	return p
}

func (k *link) erase() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.ports {
		p.release()
	}
	k.retired.release()
	clear(k.ports)
	k.newest, k.retired = nil, nil
}
