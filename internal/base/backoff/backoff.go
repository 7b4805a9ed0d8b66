// Package backoff paces retries and background loops.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff waits longer each time, from Min to Max, with jitter so that peers that failed together do not retry together.
type Backoff struct {
	Min, Max time.Duration
	next     time.Duration
}

// Next returns the time to wait now.
func (b *Backoff) Next() time.Duration {
	wait := max(b.next, b.Min)
	b.next = min(wait*3/2, b.Max)
	return wait*3/4 + rand.N(wait/4+1)
}

// Reset goes back to Min.
func (b *Backoff) Reset() { b.next = 0 }

// Sleep waits for the time to pass or for a signal on wake, which may be nil. It returns false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// A Nudge wakes one loop. Nudges that come while it works count as one.
type Nudge chan struct{}

// NewNudge returns a nudge that is not pending.
func NewNudge() Nudge { return make(Nudge, 1) }

// Send never blocks.
func (n Nudge) Send() {
	select {
	case n <- struct{}{}:
	default:
	}
}
