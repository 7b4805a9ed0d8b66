package session

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// When a holder dies, its neighbour's complaint can come before the news. That is awaited for so long.
	verdictPatience = 100 * time.Millisecond
	// After so many faults in a row that no lost holder explains, a cache may be the cause, and all are dropped.
	maxUnexplained = 2
)

// An accusation is a fault that has not been judged.
type accusation struct {
	suspects []peer.ID
	due      time.Time
}

// judge gives the last fault's strikes, or returns how long to wait first. If some suspects are gone or quiet, only they
// are blamed, since to avoid their neighbours too would throw good caches away.
func (s *Session) judge() (wait time.Duration) {
	router, a := s.config.Router, s.accused
	quiet := router.quiet()
	lost := slices.DeleteFunc(slices.Clone(a.suspects), func(id peer.ID) bool {
		isQuiet, usable := quiet[id]
		return usable && !isQuiet
	})
	if wait = a.due.Sub(router.Now()); len(lost) == 0 && len(a.suspects) > 1 && wait > 0 {
		return wait
	}
	s.accused = nil
	involved := lost
	if len(lost) == 0 {
		lost, involved = a.suspects, s.route.Holders()
		if s.unexplained++; s.unexplained >= maxUnexplained {
			clear(s.caches)
		}
	}
	router.Suspect(lost...)
	for _, id := range involved {
		s.failedRoutes[id]++
	}
	return 0
}
