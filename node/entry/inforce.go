package entry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/routing"
)

const (
	inForcePeriod = 250 * time.Millisecond
	// Once there is a route, slower peers get so many lingers, so that the first answers have others to fail over to.
	laggardLingers = 2
)

// bringIntoForce returns when the revision is in force, or has been replaced.
func (s *served) bringIntoForce(ctx context.Context, store *revisions.Service, log *slog.Logger) {
	var routed time.Time // since when there has been a route
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second}
	for ok := true; ok && s.After(store.State().InForce()); ok = backoff.Sleep(ctx, inForcePeriod/10, nil) {
		changed, pause := s.topology.holders.next(), inForcePeriod
		route, err := s.pendingRoute(store)
		if err != nil {
			routed = time.Time{}
		} else if routed.IsZero() {
			routed = time.Now()
		}
		if n := s.laggards() + store.Awaited(s.ID); err == nil && n > 0 && time.Since(routed) < laggardLingers*store.Linger {
			err = fmt.Errorf("it is giving %s a moment more to fetch it", english.Plural(n, "peer", ""))
		}
		if err == nil {
			if err = s.prober.tryCanary(ctx, route); err != nil {
				err = fmt.Errorf("its canary failed: %w", err)
			} else {
				err = store.PutInForce(s.ID)
			}
			if changed, pause = nil, retry.Next(); err == nil {
				log.Info("new sessions now use another revision", "revision", s.Number, "model", s.Name)
				s.topology.holders.touch()
				return
			}
		}
		s.obstacle.Store(new(err.Error()))
		backoff.Sleep(ctx, pause, changed)
	}
}

func (s *served) pendingRoute(store *revisions.Service) (routing.Route, error) {
	m := s.Manifest
	switch {
	case store.State().Latest().ID != s.ID:
		return nil, errors.New("a later revision has replaced it")
	case !store.Agrees(s.Revision):
		return nil, errors.New("its operator has not agreed to the prices")
	}
	holders := s.topology.holders.snapshot()
	for stage := 1; m.HasStage(stage); stage++ {
		if !slices.ContainsFunc(holders, func(h holder) bool {
			return h.Stage == stage && s.topology.unusable(h) == "" && (m.InRing(stage) || s.Seats.uses(h))
		}) {
			return nil, fmt.Errorf("no holder of %s is ready for it", m.StageName(stage))
		}
	}
	route, err := s.router.Fastest(session.Need{}, nil)
	return route, cmp.Or(s.Seats.check(), s.failover.canaries.annotate(err))
}

// laggards counts the holders that work now, and may yet take the revision.
func (s *served) laggards() (n int) {
	for _, h := range s.topology.holders.snapshot() {
		works := h.report.Ready && len(h.report.Revisions) > 0 && !s.topology.isolation.hasHolder(h.ID)
		if works && !slices.Contains(h.report.Revisions, s.ID) && !slices.Contains(h.report.Declined, s.ID) {
			n++
		}
	}
	return n
}
