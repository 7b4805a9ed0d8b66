package entry

import (
	"errors"
	"maps"
	"time"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/control"
	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

// A link is tried again after this long if its ends still report it as unverified.
const canaryRetry = 2 * time.Second

// verifyLinks sends the manifest's canary through each new link. Sessions use only links that have passed.
func (e *Entry) verifyLinks() {
	tried := map[transform.LinkID]time.Time{}
	for {
		changed, began := e.holders.next(), time.Now()
		maps.DeleteFunc(tried, func(_ transform.LinkID, at time.Time) bool { return time.Since(at) > canaryRetry })
		ring := e.ring(nil)
		_, unverified := ring.Cycles()
		planning := time.Since(began)
		for _, link := range unverified {
			if _, ok := tried[link]; ok || e.ctx.Err() != nil {
				continue
			}
			if route, err := ring.Through(link); err == nil {
				passed, err := e.runCanary(route)
				if err == nil {
					e.sendVerdict(route, passed)
				}
				tried[link] = time.Now()
				for _, hop := range route {
					if passed {
						tried[hop.Link] = time.Now()
					}
				}
			}
		}
		if !backoff.Sleep(e.ctx, max(5*time.Millisecond, 20*planning), nil) || !backoff.Sleep(e.ctx, canaryRetry, changed) {
			return
		}
	}
}

func (e *Entry) runCanary(route routing.Route) (passed bool, err error) {
	m := e.Self.Manifest
	l, err := e.openLap(e.ctx, route, len(m.Canary.Prompt))
	if err != nil {
		return false, err
	}
	defer l.close()
	state, err := l.feed(m.Canary.Prompt)
	if errors.Is(err, links.ErrNotFinite) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	logits := make([]float32, m.Config.Vocab)
	if err := e.Stage.Logits(state, logits); err != nil {
		return false, err
	}
	return m.Canary.Matches(logits), nil
}

// sendVerdict tells both ends of every link. A failure leaves the links that were already verified as they are.
func (e *Entry) sendVerdict(route routing.Route, passed bool) {
	if !passed {
		e.Log.Warn("the canary came back wrong; its new links will not be used")
	}
	for i, hop := range route {
		ends := []transform.LinkID{route[(i+len(route)-1)%len(route)].Link, hop.Link}
		if i == 0 {
			e.Links.Judge(ends, passed)
		} else if h := e.holders.get(hop.Peer); h != nil {
			h.channel.Send(control.KindVerdict, control.Verdict{Links: ends, Passed: passed})
		}
	}
}
