package gateway

import (
	"context"
	"fmt"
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

// Check refuses an alias that would hide the base model, or whose version is not served. If the ring cannot say, each request will.
func (aliases Aliases) Check(ctx context.Context, c *client.Client) error {
	if a, ok := aliases.find(c.Manifest.Name); ok && a.target != "" {
		return fmt.Errorf("--alias %s=%s would hide the base model; choose another name", a.name, a.target)
	}
	for _, a := range aliases {
		if _, err := c.Resolve(ctx, a.target); isNotServed(err) {
			return fmt.Errorf("--alias %s: %w", a.name, err)
		}
	}
	return nil
}
