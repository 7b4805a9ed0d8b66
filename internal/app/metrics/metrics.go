// Package metrics serves /metrics for Prometheus, and /healthz. docs/reference/monitoring.md lists what they say.
package metrics

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/node"
)

const (
	maxScrapes    = 8
	healthTimeout = 5 * time.Second
)

// Config says what a process has to report. It needs at least one of its fields.
type Config struct {
	// Peers describes the process's own peers, by a name that becomes the label "peer".
	Peers func() map[string]node.Status
	// Health says why the process cannot do its job. By default it can if an entry among Peers is serving or, with no entry, any of them.
	Health func(context.Context) error
}

// A Monitor is safe for concurrent use.
type Monitor struct {
	health   func(context.Context) error
	registry *prometheus.Registry
	requests *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
}

// ForPeers reports on the peers of a `serve` process, less any that has left in order while the others go on.
func ForPeers(peers []*node.Node) *Monitor {
	return New(Config{Peers: func() map[string]node.Status {
		statuses := map[string]node.Status{}
		for _, peer := range peers {
			if s := peer.Status(); s.Running || s.Failed {
				statuses[s.Peer] = s
			}
		}
		return statuses
	}})
}

// New uses a registry of its own, since libp2p fills the default one with series that nobody has bounded.
func New(c Config) *Monitor {
	m := &Monitor{
		health: c.Health, registry: prometheus.NewRegistry(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gimbal_http_requests_total", Help: "Requests that have ended, by route and status code.",
		}, []string{"route", "code"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gimbal_http_request_duration_seconds", Help: "Time to the end of the response, streamed or not.",
			Buckets: prometheus.ExponentialBuckets(0.0625, 2, 13),
		}, []string{"route"}),
	}
	m.registry.MustRegister(m.requests, m.seconds, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	build := console.ThisBuild()
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "gimbal_build_info", Help: "The release that is running.", ConstLabels: prometheus.Labels{"version": build.Version},
	}, func() float64 { return 1 }))
	if c.Peers != nil {
		m.registry.MustRegister(&peerCollector{peers: c.Peers})
	}
	if m.health == nil {
		m.health = func(context.Context) error { return serving(c.Peers()) }
	}
	return m
}

// Mount adds GET /metrics and GET /healthz.
func (m *Monitor) Mount(mux *http.ServeMux) {
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET /healthz", m.serveHealth)
}

// Count counts and times the requests to a handler. The route is a label, so it must not come from the request.
func (m *Monitor) Count(route string, handler http.Handler) http.Handler {
	label := prometheus.Labels{"route": route}
	return promhttp.InstrumentHandlerDuration(m.seconds.MustCurryWith(label), promhttp.InstrumentHandlerCounter(m.requests.MustCurryWith(label), handler))
}

func (m *Monitor) serveHealth(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
	defer cancel()
	if err := m.health(ctx); err != nil {
		http.Error(w, "not serving: "+printable.Line(err.Error()), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	console.Printf(w, "ok\n")
}

// serving judges by the peers of the lowest stage: an entry serves only while the whole ring does.
func serving(peers map[string]node.Status) error {
	why, lowest := "no peer is running", -1
	statuses := slices.SortedFunc(maps.Values(peers), func(a, b node.Status) int { return a.Stage - b.Stage })
	for _, s := range statuses {
		if lowest >= 0 && s.Stage > lowest {
			break
		}
		if s.Serving {
			return nil
		}
		if lowest < 0 || s.Running {
			why, lowest = s.Why, s.Stage
		}
	}
	return errors.New(why)
}
