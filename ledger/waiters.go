package ledger

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

// NextReceipt returns a channel that closes when ErrUnpaid or ErrRecalling may have ended for a payer: at its next
// payment, or when the last stage's backups have been read. Take the channel before the attempt that it is to follow.
func (s *Service) NextReceipt(payer peer.ID) <-chan struct{} { return s.waiters.next(payer) }

// waiters has a channel for each payer whose work awaits a receipt. The zero value has none.
type waiters struct {
	mu      sync.Mutex
	byPayer map[peer.ID]chan struct{}
}

func (w *waiters) next(payer peer.ID) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byPayer == nil {
		w.byPayer = map[peer.ID]chan struct{}{}
	}
	if w.byPayer[payer] == nil {
		w.byPayer[payer] = make(chan struct{})
	}
	return w.byPayer[payer]
}

func (w *waiters) wake(payer peer.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if waiting := w.byPayer[payer]; waiting != nil {
		close(waiting)
		delete(w.byPayer, payer)
	}
}

func (w *waiters) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiting := range w.byPayer {
		close(waiting)
	}
	clear(w.byPayer)
}
