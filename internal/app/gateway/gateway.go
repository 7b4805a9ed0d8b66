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

// A server answers for all the models that its user has joined.
type server struct {
	joined    *client.Joined
	aliases   Aliases
	lanes     lanes
	started   time.Time
	keepAlive time.Duration
	gateways  sync.Map // from *client.Client to *gateway
}

// A gateway answers for one of them.
type gateway struct {
	*client.Client
	keepAlive time.Duration
	// dialect is nil if the model's template writes tool calls in no form that is known here.
	dialect func() *dialect
}

// New returns the handler of every path under /v1/, for one model. Only an httpserver.Server may serve it, since it checks no key.
func New(c *client.Client, aliases Aliases) http.Handler { return ForAll(client.Only(c), aliases) }

// ForAll is New for any number of models.
func ForAll(joined *client.Joined, aliases Aliases) http.Handler {
	return newHandler(joined, aliases, 10*time.Second)
}

func newHandler(joined *client.Joined, aliases Aliases, keepAlive time.Duration) http.Handler {
	s := &server{joined: joined, aliases: aliases, lanes: newLanes(), started: time.Now(), keepAlive: keepAlive}
	mux := http.NewServeMux()
	route := func(method, path string, handler http.HandlerFunc) {
		mux.HandleFunc(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", method)
			httpserver.WriteError(w, httpserver.NewError(http.StatusMethodNotAllowed, "method_not_allowed", "", "this path takes only %s", method))
		})
	}
	route(http.MethodGet, "/v1/models", s.listModels)
	route(http.MethodGet, "/v1/models/{name...}", s.showModel)
	route(http.MethodPost, "/v1/chat/completions", s.answer((*gateway).readChat))
	route(http.MethodPost, "/v1/completions", s.answer((*gateway).readCompletion))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		httpserver.WriteError(w, httpserver.NewError(http.StatusNotFound, "unknown_url", "",
			"%.100q is not served: there are /v1/models, /v1/chat/completions and /v1/completions, so the base URL ends in /v1", r.URL.Path))
	})
	return mux
}

func (s *server) gatewayOf(c *client.Client) *gateway {
	g, _ := s.gateways.LoadOrStore(c, &gateway{Client: c, keepAlive: s.keepAlive, dialect: sync.OnceValue(func() *dialect { return findDialect(c.Codec) })})
	return g.(*gateway)
}

func (s *server) readJob(r *http.Request, read func(*fields) *job) (*job, *httpserver.Error) {
	body, err := io.ReadAll(r.Body)
	if refusal, ok := errors.AsType[*httpserver.Error](err); ok {
		return nil, refusal
	} else if err != nil {
		return nil, httpserver.NewError(http.StatusBadRequest, "invalid_value", "", "the body did not arrive whole: %v", err)
	}
	leave, refusal := s.lanes.enter(r.Context(), len(body))
	if refusal != nil {
		return nil, refusal
	}
	defer leave()
	return parse(body, read)
}

func (s *server) answer(read func(*gateway, *fields) *job) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var g *gateway
		var chosen selection
		j, err := s.readJob(r, func(f *fields) *job {
			var name string
			if f.take("model", &name); f.err == nil { // Only its tokenizer can read the rest.
				chosen, f.err = s.choose(r.Context(), name)
			}
			if f.err != nil {
				return nil
			}
			g = s.gatewayOf(chosen.client)
			return read(g, f)
		})
		if err == nil {
			j.model, err = s.resolve(r.Context(), chosen)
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
