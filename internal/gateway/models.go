package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/httpserver"
	"github.com/gimbal/gimbal/internal/versions"
)

// After this long, the list of models is the one that was heard last.
const listPatience = 2 * time.Second

// resolve takes any name that no version has had for the base model, so that a program need not change the one that it sends.
func (g *gateway) resolve(ctx context.Context, name string) (versions.Version, *httpserver.Error) {
	v, err := g.Resolve(ctx, name)
	switch {
	case errors.Is(err, client.ErrRemovedModel):
		return v, httpserver.NewError(http.StatusNotFound, "model_not_found", "model", "%v", err)
	case err != nil && !errors.Is(err, client.ErrUnknownModel):
		return v, ringError(err)
	}
	return v, nil
}

func (g *gateway) describe(v versions.Version) object {
	model := object{"id": v.Name, "object": "model", "created": g.started.Unix(), "owned_by": g.Manifest.Publisher, "max_model_len": g.Manifest.Config.Context}
	if v.CID.Defined() {
		model["created"], model["owned_by"], model["parent"] = v.Created.Unix(), v.Tuner.ID, g.Manifest.Name
	}
	return model
}

func (g *gateway) listModels(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), listPatience)
	defer cancel()
	base, _ := g.Resolve(ctx, "")   // That needs no entry.
	catalogue, _ := g.Versions(ctx) // Programs ask this as they start, and a ring that is down is reported at the first answer.
	models := []object{g.describe(base)}
	for _, v := range catalogue.Served() {
		models = append(models, g.describe(v))
	}
	httpserver.WriteJSON(w, http.StatusOK, object{"object": "list", "data": models})
}

func (g *gateway) showModel(w http.ResponseWriter, r *http.Request) {
	if v, err := g.resolve(r.Context(), r.PathValue("name")); err != nil && err.Status == http.StatusNotFound {
		httpserver.WriteError(w, err)
	} else {
		httpserver.WriteJSON(w, http.StatusOK, g.describe(v))
	}
}
