package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/versions"
	"github.com/gimbal/gimbal/internal/wire"
)

// Why a name is of no model that is served.
var (
	ErrUnknownModel = errors.New("there is no such model")
	ErrRemovedModel = errors.New("that version has been removed")
)

// Versions asks an entry for the model's tuned versions. With an error, it returns what this client heard last.
func (c *Client) Versions(ctx context.Context) (*versions.Catalogue, error) {
	return c.versions, c.exchangeVersions(ctx)
}

func (c *Client) exchangeVersions(ctx context.Context, publish ...versions.Proof) error {
	// This comes before many answers, so it first tries the entries that need no greeting.
	connected, old := c.connectedEntries(), 0
	for _, entry := range connected {
		brief, cancel := context.WithTimeout(ctx, favouriteHeadStart)
		err := c.versions.Pull(brief, c.host, entry, publish...)
		if cancel(); err == nil {
			return nil
		} else if wire.IsUnsupported(err) {
			old++
		}
	}
	if old > 0 && old == len(connected) { // An entry of an earlier release has no versions.
		return nil
	}
	entry, err := c.findEntry(ctx, nil)
	if err == nil {
		err = c.versions.Pull(ctx, c.host, entry, publish...)
	}
	if wire.IsUnsupported(err) {
		return nil
	}
	return err
}

// Resolve returns what a name means now. For the base model, which an empty name means too, only Name is set.
func (c *Client) Resolve(ctx context.Context, name string) (base versions.Version, err error) {
	base.Name = c.Manifest.Name
	if name = versions.Clean(name); name == "" || name == versions.Clean(base.Name) {
		return base, nil
	}
	err = c.exchangeVersions(ctx)
	v, known := c.versions.Named(name)
	switch {
	case !v.Removed():
		return v, nil
	case err != nil:
		return base, err
	case known:
		err = ErrRemovedModel
	default:
		err = ErrUnknownModel
	}
	return base, fmt.Errorf("%.80q: %w; the ring serves %s", name, err, strings.Join(c.versions.Names(), ", "))
}

// MayTune says why this client may not train or change versions.
func (c *Client) MayTune() error {
	if !c.self.Tune {
		return custody.ErrNoTuning
	}
	return nil
}

// Publish signs a version, which follows the last one of its name that this client has heard of, and gives it to an entry.
// One without pieces removes the name.
func (c *Client) Publish(ctx context.Context, d versions.Description) (versions.Version, error) {
	before, _ := c.versions.Named(d.Name)
	d.Sequence, d.Created = before.Sequence+1, time.Now().UTC().Truncate(time.Second)
	proof, err := versions.Sign(c.self, d)
	if err == nil {
		err = c.exchangeVersions(ctx, proof)
	}
	after, _ := c.versions.Named(d.Name)
	if err != nil || after.Sequence < d.Sequence {
		return versions.Version{}, cmp.Or(err, errors.New("the entry did not take the version; ask the publisher to upgrade it"))
	}
	return after, nil
}
