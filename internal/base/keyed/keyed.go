// Package keyed has a lock, and a goroutine, for each key of a set that changes.
package keyed

import (
	"context"
	"slices"
	"sync"
)

// A Lock lets one caller at a time have each key. The zero value is ready.
type Lock[K comparable] struct {
	mu   sync.Mutex
	held map[K]chan struct{}
}

// Acquire waits for a key until ctx ends.
func (l *Lock[K]) Acquire(ctx context.Context, key K) (release func(), err error) {
	l.mu.Lock()
	for other := l.held[key]; other != nil; other = l.held[key] {
		l.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[K]chan struct{}{}
	}
	released := make(chan struct{})
	l.held[key] = released
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		close(released)
	}, nil
}

// Busy reports whether anyone has a key.
func (l *Lock[K]) Busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held) > 0
}

// Workers are a goroutine for each key that is wanted. They are not safe for concurrent use.
type Workers[K comparable] map[K]context.CancelFunc

// Keep cancels the work on keys that are no longer wanted, and starts it on new ones, unless ctx has ended.
func (w Workers[K]) Keep(ctx context.Context, running *sync.WaitGroup, wanted []K, work func(context.Context, K)) {
	for key, cancel := range w {
		if !slices.Contains(wanted, key) {
			cancel()
			delete(w, key)
		}
	}
	for _, key := range wanted {
		if w[key] == nil && ctx.Err() == nil {
			ctx, cancel := context.WithCancel(ctx)
			w[key] = cancel
			running.Go(func() { work(ctx, key) })
		}
	}
}
