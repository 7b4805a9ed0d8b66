// Package gateway serves OpenAI's HTTP API from a client of the ring, and guards every HTTP server of a peernode.
package gateway

import (
	"net/http"

	"github.com/gimbal/gimbal/internal/client"
)

// New returns the handler of every path under /v1/. It must be served behind Guard, as a Server does.
func New(c *client.Client) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		model := map[string]any{"id": c.Manifest.Name, "object": "model", "created": 0, "owned_by": c.Manifest.Publisher}
		writeJSON(w, http.StatusOK, map[string]any{"object": "list", "data": []any{model}})
	})
	return mux
}
