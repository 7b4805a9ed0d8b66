package client

import (
	"context"
	"sync"
)

// A shared call is made once for all who are waiting for it, so that a burst of answers costs an entry a few calls.
// Unlike with singleflight, each caller gets the result of a call that began after it asked, and may leave without harming the rest.
type shared[V any] struct {
	turn chan struct{} // held by the round that is calling

	mu   sync.Mutex
	next *round[V] // has not begun
}

type round[V any] struct {
	waiters int // guarded by shared.mu
	cancel  context.CancelFunc
	done    chan struct{}
	value   V
	err     error
}

func newShared[V any]() *shared[V] { return &shared[V]{turn: make(chan struct{}, 1)} }

// do waits for the result of call, which must be the same for every caller.
func (s *shared[V]) do(ctx context.Context, call func(context.Context) (V, error)) (none V, _ error) {
	r := s.join(ctx, call)
	defer s.leave(r)
	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (s *shared[V]) join(ctx context.Context, call func(context.Context) (V, error)) *round[V] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		s.next = &round[V]{cancel: cancel, done: make(chan struct{})}
		go s.run(ctx, s.next, call)
	}
	s.next.waiters++
	return s.next
}

func (s *shared[V]) run(ctx context.Context, r *round[V], call func(context.Context) (V, error)) {
	defer close(r.done)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return
	}
	s.mu.Lock()
	if s.next == r {
		s.next = nil
	}
	s.mu.Unlock()
	r.value, r.err = call(ctx)
}

// leave ends the round if no one else wants it, so that no call outlasts its callers.
func (s *shared[V]) leave(r *round[V]) {
	s.mu.Lock()
	r.waiters--
	last := r.waiters == 0
	if last && s.next == r {
		s.next = nil
	}
	s.mu.Unlock()
	if last {
		r.cancel()
		<-r.done
	}
}
