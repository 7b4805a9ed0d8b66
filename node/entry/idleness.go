package entry

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
)

var errWanted = errors.New("the entry has other work")

// idleness lends an entry's spare time to one job, and takes it back when a client or a trainer comes.
type idleness struct {
	turn chan struct{} // the job holds it

	mu        sync.Mutex
	users     int
	since     time.Time // when the last of them left
	interrupt context.CancelCauseFunc
}

func newIdleness() *idleness {
	return &idleness{turn: make(chan struct{}, 1), since: time.Now(), interrupt: func(error) {}}
}

// during keeps the entry busy while a channel is served.
func (i *idleness) during(serve channelServer) channelServer {
	return func(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error {
		defer i.occupy()()
		return serve(ctx, channel, helpers)
	}
}

// occupy ends the job's context, and does not wait for the job.
func (i *idleness) occupy() (leave func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.users++
	i.interrupt(errWanted)
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.users, i.since = i.users-1, time.Now()
	}
}

// lend runs a job once the entry has been idle for a time.
func (i *idleness) lend(ctx context.Context, idle time.Duration, job func(context.Context) error) error {
	select {
	case i.turn <- struct{}{}:
		defer func() { <-i.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	lent, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for wait := i.begin(idle, cancel); wait > 0; wait = i.begin(idle, cancel) {
		if !backoff.Sleep(ctx, wait, nil) {
			return context.Cause(ctx)
		}
	}
	return job(lent)
}

// begin returns how long to wait, if it is too soon.
func (i *idleness) begin(idle time.Duration, interrupt context.CancelCauseFunc) (wait time.Duration) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.users > 0 {
		return idle
	}
	if wait = idle - time.Since(i.since); wait <= 0 {
		i.interrupt = interrupt
	}
	return wait
}
