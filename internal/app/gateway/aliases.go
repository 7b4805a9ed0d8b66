package gateway

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// Aliases are further names for models, for programs that always send one name.
type Aliases []alias

type alias struct {
	name   string // as it was written, since a program may look for it in the list of models
	target string // clean, and empty for the base model
}

// ParseAliases reads each NAME, which stands for the base model, or NAME=VERSION.
func ParseAliases(written []string) (aliases Aliases, _ error) {
	for _, w := range written {
		name, target, hasTarget := strings.Cut(w, "=")
		a := alias{strings.TrimSpace(name), versions.Clean(target)}
		switch earlier, repeated := aliases.find(name); {
		case a.name == "" || hasTarget && a.target == "":
			return nil, fmt.Errorf("--alias %q lacks a name; give NAME for the base model, or NAME=VERSION for a tuned version", w)
		case !repeated:
			aliases = append(aliases, a)
		case earlier.target != a.target:
			return nil, fmt.Errorf("--alias gives %q two meanings; keep one", a.name)
		}
	}
	return aliases, nil
}

func (aliases Aliases) find(name string) (alias, bool) {
	name = versions.Clean(name)
	for _, a := range aliases {
		if versions.Clean(a.name) == name {
			return a, true
		}
	}
	return alias{}, false
}

// Check refuses an alias that would hide a base model, or whose version is not served. If a ring cannot say, each request will.
func (aliases Aliases) Check(ctx context.Context, joined *client.Joined) error {
	for _, a := range aliases {
		m, version := joined.Choose(a.target)
		if slices.ContainsFunc(joined.Models(), func(named *client.Model) bool {
			return versions.Clean(named.Name()) == versions.Clean(a.name) && (named != m || version != "")
		}) {
			return fmt.Errorf("--alias %s=%s would hide the base model; choose another name", a.name, a.target)
		}
		c, err := m.Open(ctx)
		if err == nil {
			_, err = c.Resolve(ctx, version)
		}
		if isNotServed(err) {
			return fmt.Errorf("--alias %s: %w", a.name, joined.Explain(err))
		}
	}
	return nil
}
