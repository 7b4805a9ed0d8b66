// Package gateway serves OpenAI's HTTP API from a client of the ring.
package gateway

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
)

type gateway struct {
	*client.Client
	aliases   Aliases
	lanes     lanes
	started   time.Time
	keepAlive time.Duration
	// dialect is nil if the model's template writes tool calls in no form that is known here.
	dialect func() *dialect
}

// New returns the handler of every path under /v1/. Only an httpserver.Server may serve it, since it checks no key.
func New(c *client.Client, aliases Aliases) http.Handler {
	return newHandler(c, aliases, 10*time.Second)
}

func newHandler(c *client.Client, aliases Aliases, keepAlive time.Duration) http.Handler {
	g := &gateway{Client: c, aliases: aliases, lanes: newLanes(), started: time.Now(), keepAlive: keepAlive, dialect: sync.OnceValue(func() *dialect { return findDialect(c.Codec) })}
	mux := http.NewServeMux()
	route := func(method, path string, handler http.HandlerFunc) {
		mux.HandleFunc(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", method)
			httpserver.WriteError(w, httpserver.NewError(http.StatusMethodNotAllowed, "method_not_allowed", "", "this path takes only %s", method))
		})
	}
	route(http.MethodGet, "/v1/models", g.listModels)
	route(http.MethodGet, "/v1/models/{name...}", g.showModel)
	route(http.MethodPost, "/v1/chat/completions", g.answer(g.readChat))
	route(http.MethodPost, "/v1/completions", g.answer(g.readCompletion))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		httpserver.WriteError(w, httpserver.NewError(http.StatusNotFound, "unknown_url", "",
			"%.100q is not served: there are /v1/models, /v1/chat/completions and /v1/completions, so the base URL ends in /v1", r.URL.Path))
	})
	return mux
}

func (g *gateway) readJob(r *http.Request, read func(*fields) *job) (*job, *httpserver.Error) {
	body, err := io.ReadAll(r.Body)
	if refusal, ok := errors.AsType[*httpserver.Error](err); ok {
		return nil, refusal
	} else if err != nil {
		return nil, httpserver.NewError(http.StatusBadRequest, "invalid_value", "", "the body did not arrive whole: %v", err)
	}
	leave, refusal := g.lanes.enter(r.Context(), len(body))
	if refusal != nil {
		return nil, refusal
	}
	defer leave()
	return parse(body, read)
}

func (g *gateway) answer(read func(*fields) *job) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		j, err := g.readJob(r, read)
		if err == nil {
			j.model, err = g.resolve(r.Context(), j.model.Name)
		}
		switch {
		case err != nil:
			httpserver.WriteError(w, err)
		case j.stream:
			g.stream(r.Context(), w, j)
		default:
			g.collect(r.Context(), w, j)
		}
	}
}
