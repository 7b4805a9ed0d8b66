// Package web is the page that demo, serve and api show, and the JSON routes behind it. docs/reference/web.md describes both.
// Only an httpserver.Server may serve its handlers, since they check no key or origin.
package web

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/node"
)

//go:embed page
var page embed.FS

// With Trusted Types required and none allowed, the browser refuses to make markup from any string.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// state is what the page draws. Each command leaves out what it does not know.
type state struct {
	Mode     string       `json:"mode"` // "demo", "peer" or "client"
	Model    modelInfo    `json:"model"`
	Ring     *ring        `json:"ring,omitempty"`
	Self     *node.Status `json:"self,omitempty"`
	Training *Training    `json:"training,omitempty"`
	// Temperature is the model's own, if it has one.
	Temperature *float64 `json:"temperature,omitempty"`
}

type modelInfo struct {
	Name   string  `json:"name"`
	Quant  string  `json:"quant"`
	Stages []stage `json:"stages"`
	Blind  []stage `json:"blind"`
	// Private is set if no holder but the entry can read a prompt.
	Private bool `json:"private"`
}

type stage struct {
	Layers [2]int `json:"layers"` // the first and the last
}

func describeModel(m *manifest.Manifest) modelInfo {
	described := modelInfo{Name: m.Name, Quant: string(m.Quant), Blind: []stage{}, Private: query.Request{Private: true}.Suits(m) == nil}
	for _, s := range m.Stages {
		described.Stages = append(described.Stages, stage{Layers: [2]int{s.Layers.First, s.Layers.End - 1}})
	}
	for _, s := range m.Blind {
		described.Blind = append(described.Blind, stage{Layers: [2]int{s.Layers.First, s.Layers.End - 1}})
	}
	return described
}

// A site is one command's page.
type site struct {
	*http.ServeMux
}

func newSite(describe func() state, account func() (accounts, error)) site {
	files, _ := fs.Sub(page, "page") // The name is valid.
	s := site{http.NewServeMux()}
	s.Handle("GET /", http.FileServerFS(files))
	s.HandleFunc("GET /ui/v1/state", func(w http.ResponseWriter, _ *http.Request) { httpserver.WriteJSON(w, http.StatusOK, describe()) })
	s.HandleFunc("GET /ui/v1/ledger", func(w http.ResponseWriter, _ *http.Request) {
		if a, err := account(); err != nil {
			writeError(w, http.StatusInternalServerError, err)
		} else {
			httpserver.WriteJSON(w, http.StatusOK, a)
		}
	})
	return s
}

func (s site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")
	s.ServeMux.ServeHTTP(w, r)
}

// failure has the form of the OpenAI routes' errors, so that the page reads both alike.
func failure(err error) any {
	return map[string]any{"error": map[string]string{"message": err.Error()}}
}

func writeError(w http.ResponseWriter, status int, err error) {
	httpserver.WriteJSON(w, status, failure(err))
}

// ForClient shows a chat, and what the client has spent. The caller serves /v1/.
func ForClient(c *client.Client) http.Handler {
	return newSite(
		func() state {
			c := c.Newest()
			return state{Mode: "client", Model: describeModel(c.Manifest), Temperature: c.Codec.Sampling().Temperature}
		},
		func() (accounts, error) { return ownAccounts(c.Dir, c.Report()) },
	)
}
