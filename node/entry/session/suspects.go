package session

import (
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	coolDown     = 15 * time.Second
	maxStrikes   = 8 // a cool-down of about half an hour
	strikeMemory = time.Hour
	// strikePenalty is added to a route's cost for each strike, so the holder common to several failures is the last to be chosen.
	strikePenalty = 10 * time.Second
	// A quiet holder comes after every suspect.
	quietPenalty = 24 * time.Hour
)

// Suspect makes holders a last resort for a while, and for twice as long each time that it happens again.
func (r *Router) Suspect(ids ...peer.ID) { r.suspects.strike(ids, r.Now()) }

// Penalty is what being a suspect adds to a holder's cost now.
func (r *Router) Penalty(id peer.ID) time.Duration { return r.suspects.penalty(id, r.Now()) }

type strikes struct {
	count int
	last  time.Time
}

// suspects is keyed by peer, so that reconnecting clears nothing. The zero value suspects nobody.
type suspects struct {
	mu     sync.Mutex
	byPeer map[peer.ID]strikes
}

func (s *suspects) strike(ids []peer.ID, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPeer == nil {
		s.byPeer = map[peer.ID]strikes{}
	}
	maps.DeleteFunc(s.byPeer, func(_ peer.ID, old strikes) bool { return now.Sub(old.last) > strikeMemory })
	for _, id := range ids {
		// One failure ends every session on the route, and counts once.
		if old := s.byPeer[id]; now.Sub(old.last) > time.Second {
			s.byPeer[id] = strikes{min(old.count+1, maxStrikes), now}
		}
	}
}

func (s *suspects) penalty(id peer.ID, now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.byPeer[id]; old.count > 0 && now.Sub(old.last) < coolDown<<(old.count-1) {
		return time.Duration(old.count) * strikePenalty
	}
	return 0
}
