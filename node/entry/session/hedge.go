package session

import (
	"errors"
	"slices"

	"github.com/gimbal/gimbal/routing"
)

// A move costs nobody a strike, so holders that took turns at being quiet could otherwise run up work.
const maxMoves = 8

// ErrMoved is what a driver reports when ShouldMove has told it to.
var ErrMoved = errors.New("the session is moving")

var errQuiet = errors.New("the holder is quiet, so a spare takes over")

// ShouldMove decides whether to leave the route that is open or being opened, though it has not failed. Ask it when a holder
// falls quiet or is heard again, or a spare may have come. A quiet holder is left only if there is a route with none.
// It keeps its cache, so if it is back while the spare has far to go, the session returns to it, once.
func (s *Session) ShouldMove() bool {
	if s.moves == maxMoves {
		return false
	}
	quiet := s.config.Router.quiet()
	firstQuiet := func(route routing.Route) int {
		return slices.IndexFunc(route, func(hop routing.Hop) bool { return quiet[hop.Peer] })
	}
	if s.window != nil {
		s.caches.raise(s.route, min(s.window.computed, s.wanted))
	}
	stuckAt, work := firstQuiet(s.route), s.caches.work(s.route)
	if stuckAt < 0 && (s.moves == 0 || s.returned || work <= chunkTokens) {
		return false
	}
	other, err := s.routes.peek(s.search.need, s.weighed(s.search.hasRoom))
	switch {
	case err != nil || firstQuiet(other) >= 0:
		return false
	case stuckAt >= 0:
		s.moves++
		s.config.Host.Failover(&Fault{Stage: stuckAt, Cause: errQuiet})
		return true
	}
	s.returned = 2*s.caches.work(other) < work
	return s.returned
}
