package entry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

const (
	// A few at once, each with a deadline, so that no holder can keep the others' links waiting.
	maxCanaries = 4
	// A link that is still unverified is tried again after this long, and then twice as long each time.
	canaryRetry    = time.Second
	maxCanaryRetry = 2 * time.Minute
)

type canaryTrial struct {
	tries, wrong int
	running      bool
	ended, next  time.Time
}

// canaries sends the manifest's canary through each new link. Sessions use only links that have passed.
type canaries struct {
	router  *session.Router
	prober  *prober
	holders *holders
	links   *links.Links
	disk    *disk
	log     *slog.Logger
	// isMoot says that the revision has no canary, and the one in force has.
	isMoot func() bool

	mu      sync.Mutex
	trials  map[transform.LinkID]canaryTrial
	running int
	lastErr error // the latest, unless a canary has passed since
}

func (c *canaries) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	c.holders.follow(ctx, 5*time.Millisecond, canaryRetry, func() {
		if c.disk.check() != nil || c.router.Seated() != nil || c.isMoot() {
			return
		}
		for _, route := range c.due(c.router.Ring(session.Need{}, nil)) {
			running.Go(func() { c.try(ctx, route) })
		}
	})
}

// A canaryRoute is a route and the unverified links on it.
type canaryRoute struct {
	routing.Route
	links []transform.LinkID
}

func (c *canaries) due(ring *routing.Ring) (routes []canaryRoute) {
	_, unverified := ring.Cycles()
	c.mu.Lock()
	defer c.mu.Unlock()
	// A link that drops out of the reports keeps its record for a while, so that flapping gains it nothing.
	maps.DeleteFunc(c.trials, func(_ transform.LinkID, t canaryTrial) bool { return !t.running && time.Since(t.next) > maxCanaryRetry })
	slices.SortStableFunc(unverified, func(a, b transform.LinkID) int { return c.trials[a].tries - c.trials[b].tries })
	for _, link := range unverified {
		if t := c.trials[link]; c.running == maxCanaries || t.running || time.Now().Before(t.next) {
			continue
		}
		route, err := ring.Through(link)
		if err != nil {
			continue
		}
		next := canaryRoute{Route: route}
		for _, hop := range route {
			if t := c.trials[hop.Link]; !t.running && slices.Contains(unverified, hop.Link) {
				t.running = true
				c.trials[hop.Link], next.links = t, append(next.links, hop.Link)
			}
		}
		c.running++
		routes = append(routes, next)
	}
	return routes
}

var errWrongCanary = errors.New("it came back wrong")

// tryCanary makes suspects of the holders that a failure points to.
func (p *prober) tryCanary(ctx context.Context, route routing.Route) error {
	passed, err := p.runCanary(ctx, route)
	if fault, ok := errors.AsType[*session.Fault](err); ok {
		p.router.Suspect(fault.Suspects...)
	} else if err == nil && !passed {
		p.router.Suspect(route.Holders()...)
		return errWrongCanary
	}
	return err
}

// try condemns links only when the canary has come back wrong twice. The first time makes the holders suspects,
// so the second try goes through others where it can.
func (c *canaries) try(ctx context.Context, route canaryRoute) {
	err := c.prober.tryCanary(ctx, route.Route)
	passed, wrong := err == nil, errors.Is(err, errWrongCanary)
	var judged []transform.LinkID
	c.mu.Lock()
	c.running, c.lastErr = c.running-1, err
	for _, link := range route.links {
		t := c.trials[link]
		t.running, t.ended, t.next = false, time.Now(), time.Now().Add(min(canaryRetry<<min(t.tries, 10), maxCanaryRetry))
		if t.tries++; wrong {
			t.wrong++
		}
		if c.trials[link] = t; passed || wrong && t.wrong >= 2 {
			judged = append(judged, link)
		}
	}
	c.mu.Unlock()
	if err != nil && ctx.Err() == nil {
		c.log.Info("a canary failed, so its links are not used yet", "cause", err)
	}
	c.sendVerdict(route.Route, judged, passed)
	c.holders.touch()
}

// hurry is for a session that has no route. What failed a canary may be over, as when a holder has since been paid,
// so it cuts the long pauses short. It reports whether a canary is on its way.
func (c *canaries) hurry() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for link, t := range c.trials {
		t.next = t.ended.Add(canaryRetry)
		c.trials[link] = t
	}
	return c.running > 0
}

// annotate adds why links are not being verified to the error for a gap.
func (c *canaries) annotate(err error) error {
	if gap := gapOf(err); gap != nil {
		return fmt.Errorf("%w%s", err, c.lastFailure(gap))
	}
	return err
}

func (c *canaries) lastFailure(gap *routing.Gap) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !gap.Unlinked || c.lastErr == nil {
		return ""
	}
	return fmt.Sprintf(" (the last canary failed: %v)", c.lastErr)
}

// sendVerdict tells both ends of each link.
func (c *canaries) sendVerdict(route routing.Route, judged []transform.LinkID, passed bool) {
	for i, hop := range route {
		ends := slices.DeleteFunc([]transform.LinkID{route[(i+len(route)-1)%len(route)].Link, hop.Link}, func(link transform.LinkID) bool {
			return !slices.Contains(judged, link)
		})
		switch h := c.holders.get(hop.Peer); {
		case len(ends) == 0:
		case i == 0:
			c.links.Judge(ends, passed)
		case h != nil:
			h.channel.Send(control.KindVerdict, control.Verdict{Links: ends, Passed: passed})
		}
	}
}
