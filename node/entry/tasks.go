package entry

import (
	"context"
	"sync"

	"github.com/gimbal/gimbal/internal/net/wire"
)

var errStopping = wire.Refuse(wire.Unavailable, "the entry is stopping")

// tasks counts an entry's background loops and running stream handlers, so that Close can wait for them.
// Each of those waits for the goroutines that it starts.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // orders running.Add before running.Wait
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs a loop in the background. Call it before close.
func (t *tasks) start(loop func(context.Context)) { t.running.Go(func() { loop(t.ctx) }) }

// do runs work on the caller's goroutine, or refuses once close has been called.
func (t *tasks) do(work func(context.Context) error) error {
	t.mu.Lock()
	if t.ctx.Err() != nil {
		t.mu.Unlock()
		return errStopping
	}
	t.running.Add(1)
	t.mu.Unlock()
	defer t.running.Done()
	return work(t.ctx)
}

// A channelServer serves one channel until ctx ends, and its error goes to the other peer. The helpers that it starts must end
// when its ctx has ended and the channel has closed, both of which happen as it returns.
type channelServer func(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error

func (t *tasks) handler(serve channelServer) func(*wire.Channel) {
	return func(channel *wire.Channel) {
		channel.Close(t.do(func(entry context.Context) error {
			var helpers sync.WaitGroup
			defer helpers.Wait()
			ctx, cancel := context.WithCancel(entry)
			defer cancel()
			err := serve(ctx, channel, &helpers)
			if err != nil && entry.Err() != nil {
				err = errStopping
			}
			channel.Close(err)
			return nil
		}))
	}
}

func (t *tasks) close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}
