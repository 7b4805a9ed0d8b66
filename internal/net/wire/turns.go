package wire

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// turns bounds the calls that are being answered. No peer gets more than three quarters,
// so that one which asks and never reads cannot shut the others out.
type turns struct {
	most int

	mu     sync.Mutex
	taken  int
	byPeer map[peer.ID]int
}

func newTurns(most int) *turns { return &turns{most: most, byPeer: map[peer.ID]int{}} }

func (t *turns) take(id peer.ID) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.taken == t.most || t.byPeer[id] == t.most-t.most/4 {
		return RefuseBusy(time.Second, "this peer is already answering %d such requests", t.taken)
	}
	t.taken++
	t.byPeer[id]++
	return nil
}

func (t *turns) give(id peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.taken--
	if t.byPeer[id]--; t.byPeer[id] == 0 {
		delete(t.byPeer, id)
	}
}
