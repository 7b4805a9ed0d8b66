package client

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/train/versions"
)

// find takes a clean name, which may leave out the part before a slash. It returns nil if that is no model's.
func find(models []*Model, name string) *Model {
	for _, nameOf := range []func(*Model) string{
		func(m *Model) string { return m.name },
		func(m *Model) string { return m.nameAmong(models) },
		func(m *Model) string { return path.Base(m.name) },
	} {
		if at := slices.IndexFunc(models, func(m *Model) bool { return versions.Clean(nameOf(m)) == name }); at >= 0 {
			return models[at]
		}
	}
	return nil
}

// Name is the one to show, which chooses this model.
func (m *Model) Name() string { return m.nameAmong(m.joined.Models()) }

// nameAmong follows an update's new name, unless the publisher could take with it the requests for another model or for one of its versions.
func (m *Model) nameAmong(models []*Model) string {
	latest := *cmp.Or(m.latest.Load(), &m.founded)
	clean := versions.Clean(latest)
	if latest == m.founded || strings.Contains(latest, ":") || m != models[0] && !strings.Contains(latest, "/") || slices.ContainsFunc(models, func(other *Model) bool {
		return other != m && slices.ContainsFunc([]string{other.name, path.Base(other.name), *cmp.Or(other.latest.Load(), &other.name)}, func(name string) bool { return versions.Clean(name) == clean })
	}) {
		return m.name
	}
	return latest
}

// Choose returns the model that a name is of, and what to give its client's Resolve. A name is a model's, or MODEL:VERSION, and
// any other is for the default model. A version's name alone never chooses another model, or a tuner could draw prompts to its own ring.
func (j *Joined) Choose(name string) (m *Model, version string) { return choose(j.Models(), name) }

func choose(models []*Model, name string) (m *Model, version string) {
	clean := versions.Clean(name)
	if m = find(models, clean); m == models[0] && !strings.Contains(clean, "@") {
		return m, name // An old version may have the short name.
	} else if m != nil {
		return m, ""
	}
	if colon := strings.LastIndex(clean, ":"); colon >= 0 {
		if m = find(models, clean[:colon]); m != nil {
			return m, clean[colon+1:]
		}
	}
	return models[0], name
}

// NameOf returns the shortest name that chooses one of the model's versions, or the base model if the version has no CID.
func (m *Model) NameOf(v versions.Version) string {
	models := m.joined.Models()
	switch chosen, _ := choose(models, v.Name); {
	case len(models) == 1:
		return v.Name
	case !v.CID.Defined():
		return m.nameAmong(models)
	case chosen == m && m == models[0] && !m.IsFurther(): // A further one is the default only while its invite is given.
		return v.Name
	}
	return m.nameAmong(models) + ":" + v.Name
}
