package session

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
)

// How long a search waits.
const (
	gapPatience     = 3 * time.Second  // for a missing stage or link
	startUpPatience = 8 * time.Second  // for holders to find an entry that has just started, or for a canary
	fullPatience    = 30 * time.Second // for room on a stage
	// Nothing announces that a stage has room again, or that a suspect's cool-down is over.
	retryPeriod = 200 * time.Millisecond
)

// A Search finds a route that has room for a session. One goroutine uses it.
type Search struct {
	config *Config
	need   Need
	noWait bool
	choose func(Need, Filter) (routing.Route, error)

	began     time.Time // zero between searches
	verifying bool      // a canary has been on its way since then
	// awaited is when the search began, or when a Mending last stood in its way.
	awaited time.Time
	// refusals are from the holders that have had no room since the last wait, and full is from the entry's own stage.
	refusals map[peer.ID]*Fault
	full     error
}

// NewSearch returns a search for the fastest route that meets a need.
func NewSearch(c *Config, need Need) *Search {
	return &Search{config: c, need: need, choose: c.Router.Fastest, refusals: map[peer.ID]*Fault{}}
}

// Next returns Open, Wait or Stop.
func (s *Search) Next() Step {
	now := s.config.Router.Now()
	if s.began.IsZero() {
		s.began, s.awaited, s.verifying = now, now, false
	}
	obstacle := s.full
	var mending *Mending
	if obstacle == nil {
		route, err := s.choose(s.need, s.hasRoom)
		if err == nil {
			return Step{Action: Open, Route: route}
		}
		if gap, ok := errors.AsType[*routing.Gap](err); ok && gap.Unlinked && s.config.Host.HurryCanaries() {
			s.verifying = true
		}
		obstacle = s.explain(err)
		mending, _ = errors.AsType[*Mending](err)
	}
	deadline := s.awaited.Add(s.patience(obstacle, now))
	if mending != nil && !s.noWait {
		s.awaited, deadline = now, s.began.Add(mending.Patience)
	}
	if !now.Before(deadline) {
		return Step{Action: Stop, Err: obstacle}
	}
	s.full = nil
	clear(s.refusals)
	return Step{Action: Wait, Duration: retryPeriod}
}

// Refused takes the error of an Open step, and reports whether the search goes on because there was only no room.
// Otherwise the error is the caller's to handle, and Next begins a new search.
func (s *Search) Refused(err error) bool {
	room := s.config.Host.Room(err)
	switch fault, ok := errors.AsType[*Fault](err); {
	case ok && room != Unrelated && len(fault.Suspects) > 0:
		s.refusals[fault.Suspects[0]] = fault
	case room == Full:
		s.full = err
	default:
		s.end()
		return false
	}
	return true
}

func (s *Search) hasRoom(h *routing.Holder) bool { return s.refusals[h.ID] == nil }

func (s *Search) end() { s.began = time.Time{} }

// explain gives a holder's own reason if the gap may be where that holder was left out. It prefers one that waiting can end.
func (s *Search) explain(err error) error {
	var reason error
	if gap, ok := errors.AsType[*routing.Gap](err); ok {
		for _, id := range slices.Sorted(maps.Keys(s.refusals)) {
			if refusal := s.refusals[id]; (gap.Unlinked || gap.Stage == refusal.Stage) && (reason == nil || s.config.Host.Room(refusal) == Full) {
				reason = refusal.Cause
			}
		}
	}
	if reason != nil {
		return reason
	}
	return s.config.Router.Explain(s.need, err)
}

func (s *Search) patience(obstacle error, now time.Time) time.Duration {
	switch room := s.config.Host.Room(obstacle); {
	case room == Full:
		return fullPatience
	case room == TooSmall || s.noWait:
		return 0
	case s.verifying || now.Sub(s.config.Started) < startUpPatience:
		return startUpPatience
	}
	return gapPatience
}
