package p2p

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A peer that has gone for good is redialled by its neighbours for a day, and if it was an entry by everyone.
// So the wait between tries grows with its absence. One that comes back dials them itself. Punches thin out in the same way.
const (
	absencePerWait = 2
	maxRetryWait   = 30 * time.Minute
	maxAbsent      = 8192
)

type absence struct{ since, tried time.Time }

// retries paces the searches for peers that do not answer, or the punches to those that stay relayed. Its zero value is ready.
type retries struct {
	mu     sync.Mutex
	absent map[peer.ID]absence
}

// due reports whether to try for the peer now, and if so takes it to be done.
func (s *retries) due(id peer.ID, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, known := s.absent[id]
	if !known {
		if a.since = now; s.absent == nil || len(s.absent) >= maxAbsent {
			s.absent = map[peer.ID]absence{}
		}
	} else if now.Sub(a.tried) < min(a.tried.Sub(a.since)/absencePerWait, maxRetryWait) {
		return false
	}
	s.absent[id] = absence{a.since, now}
	return true
}

// found forgets an absence. If it ends our own, nothing that we learned meanwhile holds.
func (s *retries) found(id peer.ID, wasAlone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.absent, id); wasAlone {
		clear(s.absent)
	}
}
