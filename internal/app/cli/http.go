package cli

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/app/metrics"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/app/web"
	"github.com/gimbal/gimbal/node"
)

// routes joins the page, /metrics and /healthz, and OpenAI's API unless it is nil.
func routes(page http.Handler, monitor *metrics.Monitor, api http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", page)
	monitor.Mount(mux)
	if api != nil {
		api = monitor.Count("/v1/", api)
		// At the others, the gateway explains that a base URL ends in /v1.
		for _, path := range []string{"/v1/", "/chat/completions", "/completions", "/responses", "/messages", "/models"} {
			mux.Handle(path, api)
		}
	}
	return mux
}

// clientRoutes has the page show one model's credit. Its chat offers them all.
func clientRoutes(joined *client.Joined, shown *client.Client, api http.Handler) http.Handler {
	return routes(web.ForClient(shown), metrics.New(metrics.Config{Health: joined.Reachable}), api)
}

func demoRoutes(s *swarm.Swarm, c *client.Client, api http.Handler, training func() *web.Training) http.Handler {
	monitor := metrics.New(metrics.Config{Peers: func() map[string]node.Status {
		statuses := map[string]node.Status{}
		for _, peer := range s.Peers() {
			statuses[peer.Name] = peer.Status()
		}
		return statuses
	}})
	return routes(web.ForDemo(s, c, training), monitor, api)
}

// A peerPage is an operator's page, with /metrics and /healthz. Until it has a peer, it says that one is starting.
type peerPage struct{ routes atomic.Pointer[http.Handler] }

// show gives the page to the first peer, since an entry's shows the whole ring.
func (p *peerPage) show(peers []servedPeer) {
	var nodes []*node.Node
	for _, peer := range peers {
		nodes = append(nodes, peer.Node)
	}
	p.routes.Store(new(routes(web.ForPeer(nodes[0]), metrics.ForPeers(nodes), nil)))
}

func (p *peerPage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if routes := p.routes.Load(); routes != nil {
		(*routes).ServeHTTP(w, r)
		return
	}
	w.Header().Set("Refresh", "2")
	http.Error(w, "the peer is starting", http.StatusServiceUnavailable)
}

// serve runs in the background until stop is called. The peer goes on if that fails.
func (p *peerPage) serve(server *httpserver.Server, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(ctx, p, log); err != nil {
			log.Error("the page and the metrics have stopped; restart the peer to get them back", "error", err)
		}
	}()
	return func() { cancel(); <-done }
}

// httpFlags adds --http, --api-key and those of TLS. listen takes the address, and returns nil if it is empty.
func httpFlags(cmd *cobra.Command, fallback, usage string) (listen func() (*httpserver.Server, error)) {
	address := cmd.Flags().String("http", fallback, usage)
	key := cmd.Flags().String("api-key", "", "the `KEY` that HTTP requests must carry, needed on any address but loopback; the variable keeps it out of the process list")
	certificate := cmd.Flags().String("tls-cert", "", "serve HTTPS with the certificate chain in this PEM `FILE`")
	private := cmd.Flags().String("tls-key", "", "the PEM `FILE` with that certificate's private key")
	return func() (*httpserver.Server, error) {
		switch secure := *certificate+*private != "" || strings.HasPrefix(*address, "https://"); {
		case *address == "":
			return nil, nil
		case !secure:
			return httpserver.Listen(*address, *key)
		case *certificate == "" || *private == "":
			return nil, errors.New("HTTPS needs both --tls-cert and --tls-key")
		}
		server, err := httpserver.Listen(*address, *key)
		if err != nil {
			return nil, err
		}
		if err := server.UseTLS(*certificate, *private); err != nil {
			server.Close()
			return nil, err
		}
		return server, nil
	}
}
