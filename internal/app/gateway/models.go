package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/train/versions"
)

func isNotServed(err error) bool {
	return errors.Is(err, client.ErrUnknownModel) || errors.Is(err, client.ErrRemovedModel) || errors.Is(err, versions.ErrStopped)
}

// resolve never answers for one name with another's model.
func (g *gateway) resolve(ctx context.Context, name string) (versions.Version, *httpserver.Error) {
	remedy := ". If your program cannot send another name, restart this server with `--alias NAME` for the base model, or `--alias NAME=VERSION`"
	if a, ok := g.aliases.find(name); ok {
		name, remedy = a.target, ". Restart this server with another `--alias "+a.name+"=VERSION`"
	}
	v, err := g.Resolve(ctx, name)
	switch {
	case isNotServed(err):
		return v, httpserver.NewError(http.StatusNotFound, "model_not_found", "model", "%v%s", err, remedy)
	case err != nil:
		return v, ringError(err)
	}
	return v, nil
}

// describe takes the name that was asked for, which may be an alias.
func (g *gateway) describe(name string, v versions.Version) object {
	model := object{"id": v.Name, "object": "model", "created": g.started.Unix(), "owned_by": g.Manifest.Publisher, "max_model_len": g.Manifest.Config.Context}
	if v.CID.Defined() {
		model["created"], model["owned_by"], model["parent"] = v.Created.Unix(), v.Tuner.ID, g.Manifest.Name
	}
	if a, ok := g.aliases.find(name); ok {
		model["id"], model["alias_of"] = a.name, v.Name
	}
	return model
}

func (g *gateway) listModels(w http.ResponseWriter, r *http.Request) {
	catalogue, err := g.Versions(r.Context())
	if err != nil {
		httpserver.WriteError(w, ringError(err))
		return
	}
	base, _ := g.Resolve(r.Context(), "") // That needs no entry.
	models := []object{g.describe("", base)}
	for _, v := range catalogue.Served() {
		if _, hidden := g.aliases.find(v.Name); !hidden {
			models = append(models, g.describe("", v))
		}
	}
	for _, a := range g.aliases {
		if v, err := g.Resolve(r.Context(), a.target); err == nil && a.name != base.Name && catalogue.Fault(v) == nil {
			models = append(models, g.describe(a.name, v))
		}
	}
	httpserver.WriteJSON(w, http.StatusOK, object{"object": "list", "data": models})
}

func (g *gateway) showModel(w http.ResponseWriter, r *http.Request) {
	if v, err := g.resolve(r.Context(), r.PathValue("name")); err != nil {
		httpserver.WriteError(w, err)
	} else {
		httpserver.WriteJSON(w, http.StatusOK, g.describe(r.PathValue("name"), v))
	}
}
