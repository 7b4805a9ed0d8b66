package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/train/versions"
)

func isNotServed(err error) bool {
	return errors.Is(err, client.ErrUnknownModel) || errors.Is(err, client.ErrRemovedModel) || errors.Is(err, versions.ErrStopped) || errors.Is(err, versions.ErrOtherWeights)
}

// A selection is the model that a request has named, and the name of its version there.
type selection struct {
	*client.Model
	client          *client.Client
	version, remedy string
}

func (s *server) choose(ctx context.Context, name string) (c selection, _ *httpserver.Error) {
	c.remedy = ". If your program cannot send another name, restart this server with `--alias NAME` for the base model, or `--alias NAME=VERSION`"
	if a, ok := s.aliases.find(name); ok {
		name, c.remedy = a.target, ". Restart this server with another `--alias "+a.name+"=VERSION`"
	}
	var err error
	c.Model, c.version = s.joined.Choose(name)
	if c.client, err = c.Open(ctx); err != nil {
		return c, ringError(err)
	}
	return c, nil
}

// resolve never answers for one name with another's model. The version has the name by which this server lists it.
func (s *server) resolve(ctx context.Context, c selection) (versions.Version, *httpserver.Error) {
	v, err := c.client.Resolve(ctx, c.version)
	switch {
	case isNotServed(err):
		return v, httpserver.NewError(http.StatusNotFound, "model_not_found", "model", "%v%s", s.joined.Explain(err), c.remedy)
	case err != nil:
		return v, ringError(err)
	}
	v.Name = c.NameOf(v)
	return v, nil
}

// describe takes the name that was asked for, which may be an alias.
func (s *server) describe(name string, c selection, v versions.Version) object {
	m := c.client.Manifest
	model := object{"id": v.Name, "object": "model", "created": s.started.Unix(), "owned_by": m.Publisher, "max_model_len": m.Config.Context}
	if v.CID.Defined() {
		model["created"], model["owned_by"], model["parent"] = v.Created.Unix(), v.Tuner.ID, c.Name()
	}
	if a, ok := s.aliases.find(name); ok {
		model["id"], model["alias_of"] = a.name, v.Name
	}
	// These are Anthropic's fields.
	model["type"], model["display_name"], model["lifecycle"], model["max_input_tokens"] = "model", model["id"], "active", m.Config.Context
	model["created_at"] = time.Unix(model["created"].(int64), 0).UTC()
	return model
}

// listModels leaves out a model whose ring does not answer.
func (s *server) listModels(w http.ResponseWriter, r *http.Request) {
	listings, err := s.joined.List(r.Context())
	if err != nil {
		httpserver.Refuse(w, r, ringError(err))
		return
	}
	var models []object
	for _, l := range listings {
		if l.Err == nil {
			models = append(models, s.list(r.Context(), l)...)
		}
	}
	httpserver.WriteJSON(w, http.StatusOK, object{"object": "list", "data": models, "has_more": false})
}

func (s *server) list(ctx context.Context, l client.Listing) []object {
	c := selection{Model: l.Model, client: l.Client}
	base, _ := s.resolve(ctx, c) // That needs no entry.
	models := []object{s.describe("", c, base)}
	for _, v := range l.Catalogue.Served() {
		v.Name = l.NameOf(v)
		if _, hidden := s.aliases.find(v.Name); !hidden {
			models = append(models, s.describe("", c, v))
		}
	}
	for _, a := range s.aliases {
		if c.Model, c.version = s.joined.Choose(a.target); c.Model != l.Model || a.name == base.Name {
			continue
		}
		if v, err := s.resolve(ctx, c); err == nil && l.Catalogue.Fault(v) == nil {
			models = append(models, s.describe(a.name, c, v))
		}
	}
	return models
}

func (s *server) showModel(w http.ResponseWriter, r *http.Request) {
	var v versions.Version
	c, err := s.choose(r.Context(), r.PathValue("name"))
	if err == nil {
		v, err = s.resolve(r.Context(), c)
	}
	if err != nil {
		httpserver.Refuse(w, r, err)
	} else {
		httpserver.WriteJSON(w, http.StatusOK, s.describe(r.PathValue("name"), c, v))
	}
}
