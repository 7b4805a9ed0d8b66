package p2p

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A peer that has gone for good is redialled by its neighbours for a day, and if it was an entry by everyone.
// So the wait between searches grows with its absence. One that comes back dials them itself.
const (
	absencePerWait = 2
	maxSearchWait  = 30 * time.Minute
	maxAbsent      = 8192
)

type absence struct{ since, searched time.Time }

// searches paces the lookups of peers that do not answer. Its zero value is ready.
type searches struct {
	mu     sync.Mutex
	absent map[peer.ID]absence
}

// due reports whether to search for the peer now, and if so takes it to be done.
func (s *searches) due(id peer.ID, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, known := s.absent[id]
	if !known {
		if a.since = now; s.absent == nil || len(s.absent) >= maxAbsent {
			s.absent = map[peer.ID]absence{}
		}
	} else if now.Sub(a.searched) < min(a.searched.Sub(a.since)/absencePerWait, maxSearchWait) {
		return false
	}
	s.absent[id] = absence{a.since, now}
	return true
}

// found forgets an absence. If it ends our own, nothing that we learned meanwhile holds.
func (s *searches) found(id peer.ID, wasAlone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.absent, id); wasAlone {
		clear(s.absent)
	}
}
