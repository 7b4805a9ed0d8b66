package entry

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
)

// An Overview is what an entry knows of the ring beyond its own links.
type Overview struct {
	// Links are those that each holder reports.
	Links map[peer.ID][]routing.Link
	// Routes are those of the sessions in progress, canaries and audits included.
	Routes []routing.Route
}

// Overview returns the ring as it is now. The caller must not change it.
func (e *Entry) Overview() Overview {
	o := Overview{Links: map[peer.ID][]routing.Link{}}
	for _, h := range e.holders.snapshot() {
		o.Links[h.ID] = h.report.Links
	}
	e.holders.mu.Lock()
	defer e.holders.mu.Unlock()
	for _, b := range e.holders.bookings {
		o.Routes = append(o.Routes, b.route)
	}
	return o
}

// RouteAmong returns the fastest route through the holders that allowed accepts, or an error that wraps a *routing.Gap.
func (e *Entry) RouteAmong(allowed func(peer.ID) bool) (routing.Route, error) {
	route, err := e.ring(need{}, func(h *routing.Holder) bool { return allowed(h.ID) }).Fastest()
	return route, e.canaries.annotate(err)
}
