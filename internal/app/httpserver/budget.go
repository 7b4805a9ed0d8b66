package httpserver

import (
	"context"
	"slices"
	"sync"
)

// A budget shares out bytes. It grants a claim only if as much again stays free, so large claims never shut out smaller ones.
type budget struct {
	mu      sync.Mutex
	free    int64
	waiting []*claim // oldest first
}

type claim struct {
	bytes   int64
	granted chan struct{}
}

// take reports whether the bytes were granted before ctx ended.
func (b *budget) take(ctx context.Context, bytes int64) bool {
	c := &claim{bytes, make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, c)
	b.grant()
	b.mu.Unlock()
	select {
	case <-c.granted:
		return true
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.waiting, c)
	if at >= 0 {
		b.waiting = slices.Delete(b.waiting, at, at+1)
	}
	return at < 0
}

func (b *budget) give(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += bytes
	b.grant()
}

// grant takes the newest first, so that a line of stalled senders does not delay those who come after it.
func (b *budget) grant() {
	for at := len(b.waiting) - 1; at >= 0; at-- {
		if c := b.waiting[at]; 2*c.bytes <= b.free {
			b.free -= c.bytes
			b.waiting = slices.Delete(b.waiting, at, at+1)
			close(c.granted)
		}
	}
}

func (b *budget) isWanted() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0
}
