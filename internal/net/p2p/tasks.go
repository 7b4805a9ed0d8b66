package p2p

import (
	"context"
	"sync"
)

// tasks counts the goroutines that a host's Close waits for. Unlike with a sync.WaitGroup, one may begin at any moment,
// as a stream's handler does. The zero value is ready.
type tasks struct {
	once sync.Once
	ctx  context.Context
	stop context.CancelFunc

	mu      sync.Mutex
	running int
	ended   sync.Cond
}

func (t *tasks) ready() *tasks {
	t.once.Do(func() {
		t.ctx, t.stop = context.WithCancel(context.Background())
		t.ended.L = &t.mu
	})
	return t
}

func (t *tasks) add(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running += n; t.running == 0 {
		t.ended.Broadcast()
	}
}

func (t *tasks) wait() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.running > 0 {
		t.ended.Wait()
	}
}

// Context ends when the host begins to close.
func (h *Host) Context() context.Context { return h.tasks.ready().ctx }

// Go runs work in a goroutine that Close waits for. The work must end once Context has ended and the streams are closed.
func (h *Host) Go(work func()) {
	h.tasks.ready().add(1)
	go func() {
		defer h.tasks.add(-1)
		work()
	}()
}
