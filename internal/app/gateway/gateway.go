// Package gateway serves OpenAI's HTTP API from a client of the ring.
package gateway

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/base/bom"
)

// A server answers for all the models that its user has joined.
type server struct {
	joined    *client.Joined
	aliases   Aliases
	lanes     lanes
	started   time.Time
	keepAlive time.Duration
	gateways  sync.Map // from *client.Model to *gateway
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

// gatewayOf keeps one for each model, until its revision changes.
func (s *server) gatewayOf(chosen selection) *gateway {
	c := chosen.client
	if kept, ok := s.gateways.Load(chosen.Model); ok && kept.(*gateway).Client == c {
		return kept.(*gateway)
	}
	g := &gateway{Client: c, keepAlive: s.keepAlive, dialect: sync.OnceValue(func() *dialect { return findDialect(c.Codec) })}
	s.gateways.Store(chosen.Model, g)
	return g
}

// readJob chooses the model first, since only its tokenizer can read the rest. That may wait for its ring, and so takes no lane.
func (s *server) readJob(r *http.Request, read func(*gateway, *fields) *job) (g *gateway, j *job, refusal *httpserver.Error) {
	body, err := io.ReadAll(r.Body)
	if refusal, ok := errors.AsType[*httpserver.Error](err); ok {
		return nil, nil, refusal
	} else if err != nil {
		return nil, nil, httpserver.NewError(http.StatusBadRequest, "invalid_value", "", "the body did not arrive whole: %v", err)
	}
	var named struct{ Model string }
	_ = json.Unmarshal(bom.Decode(body), &named) // parse says what is wrong.
	chosen, refusal := s.choose(r.Context(), named.Model)
	if refusal != nil {
		return nil, nil, refusal
	}
	leave, refusal := s.lanes.enter(r.Context(), len(body))
	if refusal != nil {
		return nil, nil, refusal
	}
	g = s.gatewayOf(chosen)
	j, refusal = func() (*job, *httpserver.Error) {
		defer leave()
		return parse(body, func(f *fields) *job {
			f.take("model", new(string))
			return read(g, f)
		})
	}()
	if refusal == nil {
		j.model, refusal = s.resolve(r.Context(), chosen)
	}
	return g, j, refusal
}

func (s *server) answer(read func(*gateway, *fields) *job) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch g, j, err := s.readJob(r, read); {
		case err != nil:
			httpserver.WriteError(w, err)
		case j.stream:
			g.stream(r.Context(), w, j)
		default:
			g.collect(r.Context(), w, j)
		}
	}
}
