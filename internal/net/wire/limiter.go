package wire

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

// The limiter forgets idle peers when it has this many, and turns new ones away if none is idle.
const maxLimitedPeers = 16384

// A Rate limits each peer: it may make Burst requests at once, and then so many a second.
type Rate struct {
	PerSecond float64
	Burst     int
}

// A Limiter applies a Rate.
type Limiter struct {
	rate Rate

	mu      sync.Mutex
	buckets map[peer.ID]*rate.Limiter
	swept   time.Time
}

// NewLimiter returns a limiter in which every peer has its whole burst.
func NewLimiter(r Rate) *Limiter {
	return &Limiter{rate: r, buckets: map[peer.ID]*rate.Limiter{}}
}

// Take counts one request of the peer's, or returns a refusal with a retry hint.
func (l *Limiter) Take(from peer.ID, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	bucket := l.buckets[from]
	if bucket == nil && l.hasRoom(now) {
		bucket = rate.NewLimiter(rate.Limit(l.rate.PerSecond), l.rate.Burst)
		l.buckets[from] = bucket
	}
	if bucket == nil || !bucket.AllowN(now, 1) {
		return RefuseBusy(time.Duration(float64(time.Second)/l.rate.PerSecond), "too many requests (the limit is %g a second)", l.rate.PerSecond)
	}
	return nil
}

func (l *Limiter) hasRoom(now time.Time) bool {
	if len(l.buckets) >= maxLimitedPeers && now.Sub(l.swept) >= time.Second {
		l.swept = now
		for id, bucket := range l.buckets {
			if bucket.TokensAt(now) >= float64(l.rate.Burst) {
				delete(l.buckets, id)
			}
		}
	}
	return len(l.buckets) < maxLimitedPeers
}
