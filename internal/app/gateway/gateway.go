// Package gateway serves OpenAI's and Anthropic's HTTP APIs from a client of the ring.
package gateway

import (
	"context"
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
	memory    *memory
	started   time.Time
	keepAlive time.Duration
	gateways  sync.Map // from *client.Model to *gateway
}

// A gateway answers for one of them.
type gateway struct {
	*client.Client
	keepAlive time.Duration
	memory    *memory
	habits    func() habits
	warning   sync.Once
}

// New returns the handler of every path under /v1/. Only an httpserver.Server may serve it, since it checks no key.
func New(joined *client.Joined, aliases Aliases) http.Handler {
	return newHandler(joined, aliases, 10*time.Second)
}

func newHandler(joined *client.Joined, aliases Aliases, keepAlive time.Duration) http.Handler {
	s := &server{joined: joined, aliases: aliases, lanes: newLanes(), memory: newMemory(memoryBytes), started: time.Now(), keepAlive: keepAlive}
	mux := http.NewServeMux()
	route := func(method, path string, handler http.HandlerFunc) {
		mux.HandleFunc(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", method)
			httpserver.Refuse(w, r, httpserver.NewError(http.StatusMethodNotAllowed, "method_not_allowed", "", "this path takes only %s", method))
		})
	}
	route(http.MethodGet, "/v1/models", s.listModels)
	route(http.MethodGet, "/v1/models/{name...}", s.showModel)
	route(http.MethodPost, "/v1/chat/completions", s.answer((*gateway).readChat))
	route(http.MethodPost, "/v1/completions", s.answer((*gateway).readCompletion))
	for path, counting := range map[string]bool{"/v1/responses": false, "/v1/responses/input_tokens": true} {
		route(http.MethodPost, path, s.answer(func(g *gateway, f *fields) *job { return g.readResponse(f, counting) }))
	}
	for path, counting := range map[string]bool{"/v1/messages": false, "/v1/messages/count_tokens": true} {
		route(http.MethodPost, path, s.answer(func(g *gateway, f *fields) *job { return g.readMessagesRequest(f, counting) }))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		httpserver.Refuse(w, r, httpserver.NewError(http.StatusNotFound, "unknown_url", "",
			"%.100q is not served: there are /v1/models, /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages, "+
				"so the base URL ends in /v1 for OpenAI's SDKs, and before it for Anthropic's", r.URL.Path))
	})
	return mux
}

// gatewayOf keeps one for each model, until its revision changes.
func (s *server) gatewayOf(chosen selection) *gateway {
	c := chosen.client
	if kept, ok := s.gateways.Load(chosen.Model); ok && kept.(*gateway).Client == c {
		return kept.(*gateway)
	}
	g := &gateway{Client: c, keepAlive: s.keepAlive, memory: s.memory, habits: sync.OnceValue(func() habits { return findHabits(c.Codec) })}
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
		g, j, err := s.readJob(r, read)
		if err == nil {
			g.warnOfFormat(r, j)
			err = g.reply(r.Context(), w, j)
		}
		if err != nil {
			httpserver.Refuse(w, r, err)
		}
	}
}

// reply returns a refusal only if it has written nothing.
func (g *gateway) reply(ctx context.Context, w http.ResponseWriter, j *job) *httpserver.Error {
	switch {
	case j.counting:
		httpserver.WriteJSON(w, http.StatusOK, object{"object": "response.input_tokens", "input_tokens": len(j.prompts[0].ids)})
		return nil
	case j.reply != nil:
		return j.reply(ctx, w)
	case j.stream:
		return g.stream(ctx, w, j)
	}
	return g.collect(ctx, w, j)
}

func (g *gateway) warnOfFormat(r *http.Request, j *job) {
	if j.toolFormat == generic.name && g.Codec.UsesTools() {
		g.warning.Do(func() {
			httpserver.Log(r).Warn("the model's template has a form of tool calls that Gimbal cannot read back, so the model is shown a generic one, and may choose its tools less well", "model", g.Manifest.Name)
		})
	}
}
