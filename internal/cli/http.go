package cli

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/gateway"
	"github.com/gimbal/gimbal/internal/metrics"
	"github.com/gimbal/gimbal/internal/swarm"
	"github.com/gimbal/gimbal/internal/web"
	"github.com/gimbal/gimbal/node"
)

// routes joins the page, /metrics and /healthz, and OpenAI's API if there is a client to pay for it.
func routes(page http.Handler, monitor *metrics.Monitor, c *client.Client) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", page)
	monitor.Mount(mux)
	if c != nil {
		api := monitor.Count("/v1/", gateway.New(c))
		// At the last three, the gateway explains that a base URL ends in /v1.
		for _, path := range []string{"/v1/", "/chat/completions", "/completions", "/models"} {
			mux.Handle(path, api)
		}
	}
	return mux
}

func clientRoutes(c *client.Client) http.Handler {
	return routes(web.ForClient(c), metrics.New(metrics.Config{Health: c.Reachable}), c)
}

func demoRoutes(s *swarm.Swarm, c *client.Client) http.Handler {
	monitor := metrics.New(metrics.Config{Peers: func() map[string]node.Status {
		statuses := map[string]node.Status{}
		for _, peer := range s.Peers() {
			statuses[peer.Name] = peer.Status()
		}
		return statuses
	}})
	return routes(web.ForDemo(s, c), monitor, c)
}

// showPeer serves an operator's page in the background until stop is called. The peer goes on if that fails.
func showPeer(server *gateway.Server, peer *node.Node, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	log.Info("showing this peer's page", "url", server.URL())
	go func() {
		defer close(done)
		if err := server.Serve(ctx, routes(web.ForPeer(peer), metrics.ForPeer(peer), nil), log); err != nil {
			log.Error("the page and the metrics have stopped; restart the peer to get them back", "error", err)
		}
	}()
	return func() { cancel(); <-done }
}
