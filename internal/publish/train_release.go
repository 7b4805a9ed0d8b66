package publish

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/train/pretrain"
)

// By default a run is released after each tenth, or every hour. But releases rest, for this long and for a few times as long as the last one took.
const (
	releases, releasePeriod = 10, time.Hour
	releaseRest, restTimes  = 15 * time.Second, 5
	// The last round's release is tried so often, since a dropped connection fails one.
	lastTries = 3
)

// A releaser makes one release at a time while training goes on. Nothing else uses its publisher.
type releaser struct {
	publisher *Publisher
	running   sync.WaitGroup
	cutting   atomic.Bool
	cancel    context.CancelFunc
	// ended is nil unless a release is running, and gets the revision's number or a failure.
	ended chan releaseEnd

	// These are of the last release that was begun: its round, the run's tokens then, its times, and why it failed if it did.
	tried       int
	tokens      int64
	began, over time.Time
	failure     error
	// tries counts the releases of that round.
	tries int
	// These are of the last one that came into force.
	released, revision int
}

type releaseEnd struct {
	revision int
	err      error
}

func (p *Publisher) newReleaser() *releaser {
	inForce, now := p.InForce(), time.Now()
	r := &releaser{publisher: p, cancel: func() {}, tokens: -1, began: now, over: now, revision: inForce.Number}
	if inForce.Release != nil {
		r.released = inForce.Release.Round
	}
	return r
}

func (r *releaser) isRunning() bool { return r.ended != nil }

// isCutting reports whether holders still need the round that is being released, so that no other may close.
func (r *releaser) isCutting() bool { return r.cutting.Load() }

func (r *releaser) isDue(job pretrain.Job, at pretrain.Progress) bool {
	if r.tokens < 0 || r.tokens > at.Done {
		r.tokens = at.Done
	}
	switch since := at.Done - r.tokens; {
	case r.isRunning() || job.ReleaseEvery < 0 || since == 0:
		return false
	case job.ReleaseEvery > 0:
		return at.Done/job.ReleaseEvery > r.tokens/job.ReleaseEvery
	default:
		return time.Since(r.over) > max(releaseRest, restTimes*r.over.Sub(r.began)) && (since >= at.Tokens/releases || time.Since(r.over) > releasePeriod)
	}
}

func (r *releaser) start(ctx context.Context, round int, tokens int64) {
	if r.tries++; round != r.tried {
		r.tries = 1
	}
	ended := make(chan releaseEnd, 1)
	r.ended, r.tried, r.tokens, r.began = ended, round, tokens, time.Now()
	r.cutting.Store(true)
	ctx, r.cancel = context.WithCancel(ctx)
	r.running.Go(func() {
		made, err := r.publisher.Release(ctx, Release{Round: round, Cut: func() { r.cutting.Store(false) }})
		r.cutting.Store(false)
		end := releaseEnd{err: err}
		if err == nil {
			end.revision = made.Number
		}
		ended <- end
	})
}

// poll reports, once, that a release has ended.
func (r *releaser) poll() bool {
	select {
	case end := <-r.ended:
		r.cancel()
		if r.ended, r.over, r.failure = nil, time.Now(), end.err; end.err == nil {
			r.released, r.revision = r.tried, end.revision
		}
		return true
	default:
		return false
	}
}

// wait stops a release that is running. Any revision that it has signed comes into force all the same.
func (r *releaser) wait() {
	r.cancel()
	r.running.Wait()
}
