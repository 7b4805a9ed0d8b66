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

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// Why a name is of no model that is served.
var (
	ErrUnknownModel = errors.New("there is no such model")
	ErrRemovedModel = errors.New("that version has been removed")
)

// anyModel is a name for the base model, whatever it is called.
const anyModel = "any"

// Versions asks an entry for the model's tuned versions, and which of them it has a route for. With an error, it returns what this client heard last.
func (c *Client) Versions(ctx context.Context) (*versions.Catalogue, error) {
	return c.versions, c.learnVersions(ctx, c.surveys, func(ctx context.Context, entry peer.ID) error { return c.versions.Survey(ctx, c.host, entry) })
}

// pullVersions spares the entry the search for routes.
func (c *Client) pullVersions(ctx context.Context) error {
	return c.learnVersions(ctx, c.pulls, func(ctx context.Context, entry peer.ID) error { return c.versions.Pull(ctx, c.host, entry) })
}

func (c *Client) learnVersions(ctx context.Context, calls *shared[struct{}], call func(context.Context, peer.ID) error) error {
	if _, err := calls.do(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.askAnEntry(ctx, call) }); err != nil {
		return fmt.Errorf("asking which versions are served: %w", err)
	}
	c.pulled.Store(true)
	return nil
}

func (c *Client) askAnEntry(ctx context.Context, call func(context.Context, peer.ID) error) error {
	pull := func(ctx context.Context, entry peer.ID) error {
		return patiently(ctx, func() error { return call(ctx, entry) })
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
		return wire.Refuse(wire.Unavailable, "the entry is still starting; try again in a moment")
	}
	return err
}

// Resolve returns what a name means now, in any letter case. For the base model, only Name is set.
// An empty name means the base model, as does the name that it was first published under. So do "any" and the part of its name after a slash, unless a version is called so.
func (c *Client) Resolve(ctx context.Context, name string) (base versions.Version, err error) {
	base.Name = c.Manifest.Name
	if name = versions.Clean(name); name == "" || name == versions.Clean(base.Name) || name == versions.Clean(c.self.Manifest.Name) {
		return base, nil
	}
	nickname := name == anyModel || name == versions.Clean(path.Base(base.Name)) || name == versions.Clean(path.Base(c.self.Manifest.Name))
	v, known := c.versions.Named(name)
	// No new version may take a nickname, so one list settles it.
	if !nickname || !v.Removed() || !c.pulled.Load() {
		err = c.pullVersions(ctx)
		v, known = c.versions.Named(name)
	}
	switch {
	case !v.Removed() && v.Weights != c.revision.Weights:
		return base, fmt.Errorf("%q is paused: %w", name, versions.ErrOtherWeights)
	case !v.Removed() && c.versions.Stopped(v) == nil:
		return v, nil
	case !v.Removed():
		return base, fmt.Errorf("%q is stopped: %w", name, c.versions.Stopped(v))
	case err != nil || nickname:
		return base, err
	case v.Reserved():
		err = fmt.Errorf("%w yet, since its run has not finished", ErrUnknownModel)
	case known:
		err = ErrRemovedModel
	default:
		err = ErrUnknownModel
	}
	return base, fmt.Errorf("%.80q: %w; the ring serves %s", name, err, strings.Join(c.names(), ", "))
}

// MayTune says why this client may not train or change versions.
func (c *Client) MayTune() error {
	if !c.self.Tune {
		return custody.ErrNoTuning
	}
	return nil
}

// MayChange says why this client may not replace or remove what a name means.
func (c *Client) MayChange(v versions.Version) error {
	return cmp.Or(c.MayTune(), v.CheckOwner(c.self.Member))
}

// Remove ends one of this tuner's versions. The name stays the tuner's.
func (c *Client) Remove(ctx context.Context, name string) error {
	v, err := c.Resolve(ctx, name)
	if errors.Is(err, versions.ErrStopped) || errors.Is(err, versions.ErrOtherWeights) {
		v, _ = c.versions.Named(versions.Clean(name))
		err = nil
	}
	if err := cmp.Or(c.MayChange(v), err); err != nil {
		return err
	}
	if v.Removed() {
		return errors.New("the base model cannot be removed; give --remove the name of a tuned version")
	}
	_, err = c.Publish(ctx, versions.Description{Name: v.Name})
	return err
}

// Publish signs a version, which follows the last one of its name that this client has heard of, and gives it to an entry.
// One without pieces removes the name.
func (c *Client) Publish(ctx context.Context, d versions.Description) (versions.Version, error) {
	before, _ := c.versions.Named(d.Name)
	if len(d.Pieces) > 0 {
		d.Weights = c.revision.Weights
	}
	d.Sequence, d.Created = before.Sequence+1, time.Now().UTC().Truncate(time.Second)
	proof, err := versions.Sign(c.self, d)
	if err == nil {
		err = c.askAnEntry(ctx, func(ctx context.Context, entry peer.ID) error { return c.versions.Pull(ctx, c.host, entry, proof) })
	}
	after, _ := c.versions.Named(d.Name)
	if err != nil || after.CID != manifest.DescribeBytes(proof.Description.Payload).CID {
		return versions.Version{}, cmp.Or(err, fmt.Errorf("someone else has just changed %q; look with `peernode models`, and run the command again", d.Name))
	}
	return after, nil
}
