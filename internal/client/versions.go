package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/versions"
	"github.com/gimbal/gimbal/internal/wire"
)

// Why a name is of no model that is served.
var (
	ErrUnknownModel = errors.New("there is no such model")
	ErrRemovedModel = errors.New("that version has been removed")
)

// Any is a name for the base model, whatever it is called.
const Any = "any"

// Versions asks an entry for the model's tuned versions. With an error, it returns what this client heard last.
func (c *Client) Versions(ctx context.Context) (*versions.Catalogue, error) {
	_, err := c.pulls.do(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.exchangeVersions(ctx) })
	if err != nil {
		return c.versions, fmt.Errorf("asking which versions are served: %w", err)
	}
	c.pulled.Store(true)
	return c.versions, nil
}

func (c *Client) exchangeVersions(ctx context.Context, publish ...versions.Proof) error {
	pull := func(ctx context.Context, entry peer.ID) error {
		return patiently(ctx, func() error { return c.versions.Pull(ctx, c.host, entry, publish...) })
	}
	// This comes before many answers, so it first tries the entries that need no greeting.
	for _, entry := range c.connectedEntries() {
		brief, cancel := context.WithTimeout(ctx, favouriteHeadStart)
		err := pull(brief, entry)
		if cancel(); err == nil {
			return nil
		}
	}
	entry, err := c.findEntry(ctx, nil)
	if err == nil {
		err = pull(ctx, entry)
	}
	if wire.IsUnsupported(err) {
		return wire.Refuse(wire.Unavailable, "the entry is still starting; try again")
	}
	return err
}

// Resolve returns what a name means now, in any letter case. For the base model, only Name is set.
// An empty name means the base model. So do Any and the part of its name after a slash, unless a version is called so.
func (c *Client) Resolve(ctx context.Context, name string) (base versions.Version, err error) {
	base.Name = c.Manifest.Name
	if name = versions.Clean(name); name == "" || name == versions.Clean(base.Name) {
		return base, nil
	}
	nickname := name == Any || name == versions.Clean(path.Base(base.Name))
	v, known := c.versions.Named(name)
	// No new version may take a nickname, so one list settles it.
	if !nickname || !v.Removed() || !c.pulled.Load() {
		_, err = c.Versions(ctx)
		v, known = c.versions.Named(name)
	}
	switch {
	case !v.Removed():
		return v, nil
	case err != nil || nickname:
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
